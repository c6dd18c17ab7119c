#include "engine/train/trainer.hpp"

#include <algorithm>

#include "engine/core/hash.hpp"
#include "engine/core/random.hpp"

namespace lockstep {
namespace {

/// Adds up the loss on the device, since reading it back would make every step wait.
ValueId add_loss_total(Model& model) {
  Graph& graph = model.graph;
  const ValueId total =
      graph.add_value("loss.total", {graph[model.loss].type.dtype, {1, 1}}, Role::setting);
  const ValueId row = graph.add_value("loss.row", {DType::i32, {1}}, Role::setting);
  graph.add_call("loss", "scatter_add", {total, row, graph.view(model.loss, {1, 1})});
  return total;
}

}  // namespace

Trainer::Trainer(Backend& backend, const Network& network, const Dataset& data, uint32_t seed)
    : backend_(backend),
      network_(network),
      data_(data),
      seed_(seed),
      batch_(std::min(network.batch, data.train.size())),
      training_(build_model(network, {Mode::training, batch_, backend.real_type(), seed})),
      loss_total_(add_loss_total(training_)),

      step_(backend, training_.graph, store_),
      predictor_(backend, network, batch_, store_),
      examples_(batch_ * element_count(network.input)),
      labels_(batch_) {}

double Trainer::train_epoch(const std::function<void(int64_t)>& on_step) {
  std::vector<int64_t> order = in_order(data_.train.size());
  Random random(seed_, stream_named("shuffle"), epochs_++);
  for (int64_t i = data_.train.size() - 1; i > 0; --i) {
    std::swap(order[i], order[random.below(i + 1)]);
  }

  const double zero = 0;
  step_.write(loss_total_, {&zero, 1});
  for (int64_t step = 0; step < steps_per_epoch(); ++step) {
    const std::span<const int64_t> batch = std::span(order).subspan(step * batch_, batch_);
    data_.copy_examples(data_.train, batch, examples_);
    std::ranges::transform(batch, labels_.begin(),
                           [&](int64_t i) { return data_.train.labels[i]; });
    step_.write(training_.input, examples_);
    step_.write(training_.labels, labels_);
    step_.run();
    if (on_step) on_step(step + 1);
  }
  return step_.read(loss_total_)[0] / double(steps_per_epoch());
}

Checkpoint Trainer::checkpoint() {
  data_.copy_examples(data_.train, in_order(batch_), examples_);
  Checkpoint result = capture(backend_, network_, training_.graph, store_, examples_);
  result.seed = seed_;
  result.epochs = epochs_;
  result.scaling = data_.scaling;
  return result;
}

std::vector<std::string> Trainer::resume(const Checkpoint& checkpoint) {
  for (const auto& entry : checkpoint.tensors) {
    require(store_.contains(entry.first),
            "{}: it was saved from {} and holds '{}', which {} has no place for", checkpoint.origin,
            checkpoint.network.name, entry.first, network_.name);
  }
  epochs_ = checkpoint.epochs;
  return restore(checkpoint, backend_, training_.graph, store_);
}

}  // namespace lockstep
