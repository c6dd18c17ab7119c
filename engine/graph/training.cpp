// What a training step has after the forward pass: gradients, their scaling and clipping, updates.

#include <cmath>

#include "engine/base/text.hpp"
#include "engine/graph/layer.hpp"

namespace lockstep {
namespace {

/// An optimiser is any op that takes a parameter `w` and its gradient `dw`.
const OpDef& optimizer_of(const Setting& settings) {
  std::vector<std::string> names = op_names();
  std::erase_if(names, [](const std::string& name) {
    const std::vector<Port>& ports = find_op(name).inputs;
    return ports.size() < 2 || ports[0].name != "w" || ports[1].name != "dw";
  });
  const OpDef& op = find_op(names[settings.at("type").choice(names)]);
  std::vector<std::string> keys = names_of(op.attributes);
  keys.insert(keys.end(), {"type", "learning_rate", "clip_norm", "loss_scale", "schedule"});
  settings.allow_only(keys);
  return op;
}

double positive(const Setting& setting) {
  if (!std::isfinite(float(setting.real())) || setting.real() <= 0) {
    setting.reject(fmt::format("'{}' must be a finite number above 0", setting.name));
  }
  return setting.real();
}

class Training {
 public:
  explicit Training(Assembly& assembly)
      : assembly_(assembly),
        graph_(assembly.model.graph),
        settings_(assembly.network.file.at("optimizer")),
        parameters_(graph_.with_role(Role::parameter)) {}

  void add() {
    add_gradients();
    for (const auto& update : assembly_.after_backward) update(graph_);
    const OpDef& optimizer = optimizer_of(settings_);
    std::map<std::string, ValueId> shared{{"rate", rate()}, {"step", assembly_.model.step}};
    const Setting* clip_norm = settings_.find("clip_norm");
    if (!clip_norm && !scales_loss()) return add_updates(optimizer, shared);

    const ValueId squares = add_squares();
    const Attributes limit{{"max_norm", clip_norm ? positive(*clip_norm) : 0.0}};
    shared["gain"] = settings_.blame([&] {
      return graph_.add_call("optimizer", "gradient_gain",
                             scales_loss() ? std::vector{squares, seed_} : std::vector{squares},
                             limit, "optimizer.gain")[0];
    });
    add_updates(optimizer, shared);
    if (!scales_loss()) return;
    const ValueId streak = graph_.add_value("loss_scale.streak", {DType::i32, {}}, Role::state);
    graph_.add_call("optimizer", "loss_scale", {squares, seed_, streak, assembly_.model.step});
  }

 private:
  /// bf16 has f32's range, so only f16's small gradients would be lost.
  bool scales_loss() const { return assembly_.options.precision.storage == DType::f16; }

  void add_gradients() {
    ValueId& loss = assembly_.model.loss = assembly_.losses[0];
    for (const ValueId term : std::span(assembly_.losses).subspan(1)) {
      loss = graph_.add_call("loss", "add", {loss, term})[0];
    }
    const Setting* given = settings_.find("loss_scale");
    const double scale = given ? positive(*given) : 1024;
    if (given && (scale < 0x1p-14 || scale > 0x1p24)) {
      given->reject("'loss_scale' must be from 2^-14 to 2^24");
    }
    const TensorType scalar{assembly_.wide(), {}};
    seed_ = scales_loss() ? graph_.add_value("loss_scale.value", scalar, Role::state, {scale})
                          : graph_.add_value("loss.grad", scalar, Role::setting, {1});
    const auto gradients = differentiate(graph_, loss, seed_, parameters_);
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const std::optional<ValueId>& gradient = gradients[i];
      if (!gradient) {
        assembly_.network.file.at("layer").reject(fmt::format(
            "'{}' could never learn: no loss depends on it", graph_[parameters_[i]].name));
      }
      gradients_.push_back(*gradient);
    }
  }

  ValueId rate() {
    const double base = positive(settings_.at("learning_rate"));
    const Setting* schedule = settings_.find("schedule");
    if (!schedule) {
      return graph_.add_value("optimizer.rate", {assembly_.wide(), {}}, Role::setting, {base});
    }
    const OpDef& op = find_op("learning_rate");
    std::vector<std::string> keys = names_of(op.attributes);
    std::erase(keys, "base");
    schedule->allow_only(keys);
    for (const auto& [key, needed] :
         {std::pair{"decay", "decay_steps"}, {"final_share", "cosine_steps"}}) {
      if (schedule->find(key)) schedule->at(needed);
    }
    Attributes attributes = schedule->attributes(op);
    attributes["base"] = base;
    return schedule->blame([&] {
      return graph_.add_call("optimizer", op.name, {assembly_.model.step}, attributes,
                             "optimizer.rate")[0];
    });
  }

  ValueId add_squares() {
    if (gradients_.empty()) settings_.reject("no layer has parameters, so there are no gradients");
    std::vector<ValueId> total;
    for (const ValueId gradient : gradients_) {
      total.insert(total.begin(), gradient);
      total = graph_.add_call("optimizer", "add_squares", total, {}, "optimizer.squares");
    }
    return total[0];
  }

  /// The optimiser's other ports are `shared`, or else states of each parameter's own.
  void add_updates(const OpDef& op, const std::map<std::string, ValueId>& shared) {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const Value parameter = graph_[parameters_[i]];
      std::vector<ValueId> inputs{parameters_[i], gradients_[i]};
      for (const Port& port : std::span(op.inputs).subspan(inputs.size())) {
        if (shared.contains(port.name)) {
          inputs.push_back(shared.at(port.name));
        } else if (!port.optional) {
          inputs.push_back(
              graph_.add_value(parameter.name + "." + port.name, parameter.type, Role::state));
        }
      }
      settings_.blame(
          [&] { graph_.add_call(parameter.name, op.name, inputs, settings_.attributes(op)); });
    }
  }

  Assembly& assembly_;
  Graph& graph_;
  const Setting& settings_;
  std::vector<ValueId> parameters_;
  std::vector<ValueId> gradients_;
  ValueId seed_ = 0;  ///< The gradient of the loss: 1, or the loss's scale.
};

}  // namespace

void add_training(Assembly& assembly) { Training(assembly).add(); }

bool is_loss_scaling(std::string_view value_name) {
  return value_name == "loss_scale.value" || value_name == "loss_scale.streak";
}

}  // namespace lockstep
