#include "engine/graph/network.hpp"

#include <algorithm>
#include <cmath>

#include "engine/core/text.hpp"
#include "engine/graph/layer.hpp"
#include "engine/io/file.hpp"

namespace lockstep {
namespace {

/// The name given, or else the type and a number: relu1, relu2.
std::string layer_name(const Assembly& assembly, const Setting& settings, int ordinal) {
  const Setting* given = settings.find("name");
  const std::string name =
      given ? given->identifier() : fmt::format("{}{}", settings.at("type").text(), ordinal);
  if (assembly.outputs.contains(name)) {
    (given ? *given : settings).reject(fmt::format("the name '{}' is already taken", name));
  }
  return name;
}

void add_layers(Assembly& assembly) {
  const auto& kinds = registered<LayerDef>();
  std::map<std::string, int> seen;
  ValueId previous = assembly.outputs["input"] = assembly.model.input;
  for (const Setting& settings : assembly.network.file.at("layer").items()) {
    const LayerDef& kind = kinds[settings.at("type").choice(names_of(kinds))];
    std::vector<std::string> keys{"type", "name", "from"};
    keys.insert(keys.end(), kind.keys.begin(), kind.keys.end());
    settings.allow_only(keys);

    Layer layer{assembly, settings, layer_name(assembly, settings, ++seen[kind.name]), previous};
    if (const Setting* from = settings.find("from")) layer.input = layer.output_of(*from);
    previous = settings.blame([&] { return kind.build(layer); }, "layer '" + layer.name + "': ");
    assembly.outputs[layer.name] = previous;
  }
}

/// An optimiser is any op that takes a parameter `w` and its gradient `dw`.
const OpDef& optimizer_of(const Setting& settings) {
  std::vector<std::string> names = op_names();
  std::erase_if(names, [](const std::string& name) {
    const std::vector<Port>& ports = find_op(name).inputs;
    return ports.size() < 2 || ports[0].name != "w" || ports[1].name != "dw";
  });
  const OpDef& op = find_op(names[settings.at("type").choice(names)]);
  std::vector<std::string> keys = names_of(op.attributes);
  keys.insert(keys.end(), {"type", "learning_rate"});
  settings.allow_only(keys);
  return op;
}

void add_updates(Assembly& assembly, const std::vector<ValueId>& parameters,
                 const std::vector<std::optional<ValueId>>& gradients) {
  Graph& graph = assembly.model.graph;
  const Setting& settings = assembly.network.file.at("optimizer");
  const OpDef& op = optimizer_of(settings);
  const Setting& learning_rate = settings.at("learning_rate");
  if (!std::isfinite(float(learning_rate.real())) || learning_rate.real() <= 0) {
    learning_rate.reject("'learning_rate' must be a finite number above 0");
  }
  const ValueId rate = graph.add_value("optimizer.rate", {assembly.options.real, {}}, Role::setting,
                                       {learning_rate.real()});
  for (size_t i = 0; i < parameters.size(); ++i) {
    const Value parameter = graph[parameters[i]];
    const std::optional<ValueId>& gradient = gradients[i];
    if (!gradient) {
      assembly.network.file.at("layer").reject(
          fmt::format("'{}' could never learn: no loss depends on it", parameter.name));
    }
    std::vector<ValueId> inputs{parameters[i], *gradient};
    for (const Port& port : std::span(op.inputs).subspan(inputs.size())) {
      if (port.name == "rate" || port.name == "step") {
        inputs.push_back(port.name == "rate" ? rate : assembly.step);
      } else {
        inputs.push_back(
            graph.add_value(parameter.name + "." + port.name, parameter.type, Role::state));
      }
    }
    settings.blame(
        [&] { graph.add_call(parameter.name, op.name, inputs, settings.attributes(op)); });
  }
}

void add_backward_pass(Assembly& assembly) {
  Model& model = assembly.model;
  Graph& graph = model.graph;
  model.loss = assembly.losses[0];
  for (const ValueId term : std::span(assembly.losses).subspan(1)) {
    model.loss = graph.add_call("loss", "add", {model.loss, term})[0];
  }
  const ValueId one = graph.add_value("loss.grad", {assembly.options.real, {}}, Role::setting, {1});
  const std::vector<ValueId> parameters = graph.with_role(Role::parameter);
  const auto gradients = differentiate(graph, model.loss, one, parameters);
  for (const auto& update : assembly.after_backward) update(graph);
  add_updates(assembly, parameters, gradients);
}

}  // namespace

int64_t Model::stored_values() const {
  int64_t count = 0;
  for (const Role role : {Role::parameter, Role::statistic}) {
    for (const ValueId id : graph.with_role(role)) count += graph[id].type.count();
  }
  return count;
}

Model build_model(const Network& network, const BuildOptions& options) {
  Assembly assembly{.network = network, .options = options, .model = {Graph(options.seed)}};
  Model& model = assembly.model;
  Graph& graph = model.graph;
  network.file.at("input").blame([&] {
    Shape input = network.input;
    input.insert(input.begin(), options.batch);
    model.input = graph.add_value("input", {options.real, input}, Role::input);
  });
  if (options.mode == Mode::training) {
    model.labels = graph.add_value("labels", {DType::i32, {options.batch}}, Role::input);
    assembly.seed =
        graph.add_value("random.seed", {DType::i32, {}}, Role::state, {double(options.seed)});
    assembly.step = graph.add_value("step.count", {DType::i32, {}}, Role::state);
    graph.add_call("step", "increment", {assembly.step});
  }

  add_layers(assembly);
  if (!assembly.logits) {
    network.file.at("layer").reject("no layer has type \"cross_entropy\", so nothing is learned");
  }
  model.logits = *assembly.logits;
  if (options.mode == Mode::training) add_backward_pass(assembly);
  return std::move(model);
}

Network load_network(const std::filesystem::path& file) {
  return parse_network(file.stem().string(), read_file(file), file);
}

Network parse_network(std::string name, std::string text, const std::filesystem::path& origin) {
  Setting file = parse_toml(text, origin);
  file.allow_only({"input", "classes", "data", "batch", "epochs", "optimizer", "layer", "check"});
  Network network{.name = std::move(name),
                  .text = std::move(text),
                  .input = file.at("input").shape(),
                  .classes = file.at("classes").integer(2),
                  .batch = file.integer_or("batch", 128, 1),
                  .epochs = file.integer_or("epochs", 5, 1)};
  if (network.input.empty()) file.at("input").reject("'input' needs at least one size");
  if (const Setting* data = file.find("data")) {
    network.data = DataSource(data->choice({"fashion-mnist", "xor"}));
  }
  network.file = std::move(file);
  build_model(network, {.batch = network.batch});
  return network;
}

}  // namespace lockstep
