#include "engine/train/trainer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/core/hash.hpp"
#include "engine/core/random.hpp"

namespace lockstep {
namespace {

/// Adds up the loss on the device, since reading it back would make every step wait.
ValueId add_loss_total(Model& model) {
  Graph& graph = model.graph;
  const ValueId total =
      graph.add_value("loss.total", {graph[model.loss].type.dtype, {1, 1}}, Role::state);
  const ValueId row = graph.add_value("loss.row", {DType::i32, {1}}, Role::state);
  graph.add_call("loss", "scatter_add", {total, row, graph.view(model.loss, {1, 1})});
  return total;
}

std::vector<int64_t> in_order(int64_t count) {
  std::vector<int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

bool predicts(std::span<const double> logits, int32_t label) {
  return std::ranges::none_of(logits, [](double logit) { return std::isnan(logit); }) &&
         std::ranges::max_element(logits) - logits.begin() == label;
}

}  // namespace

Trainer::Trainer(Backend& backend, const Network& network, const Dataset& data, uint32_t seed)
    : data_(data),
      seed_(seed),
      batch_(std::min(network.batch, data.train.size())),
      training_(build_model(network, {Mode::training, batch_, backend.real_type(), seed})),
      loss_total_(add_loss_total(training_)),
      inference_(build_model(network, {Mode::inference, batch_, backend.real_type(), seed})),
      step_(backend, training_.graph, store_),
      predict_(backend, inference_.graph, store_),
      examples_(batch_ * element_count(network.input)),
      labels_(batch_) {}

double Trainer::train_epoch(const std::function<void(int64_t)>& on_step) {
  std::vector<int64_t> order = in_order(data_.train.size());
  Random random(seed_, stream_named("shuffle"), epoch_++);
  for (int64_t i = data_.train.size() - 1; i > 0; --i) {
    std::swap(order[i], order[random.below(i + 1)]);
  }

  const double zero = 0;
  step_.write(loss_total_, {&zero, 1});
  for (int64_t step = 0; step < steps_per_epoch(); ++step) {
    stage(data_.train, std::span(order).subspan(step * batch_, batch_));
    step_.write(training_.input, examples_);
    step_.write(training_.labels, labels_);
    step_.run();
    if (on_step) on_step(step + 1);
  }
  return step_.read(loss_total_)[0] / double(steps_per_epoch());
}

double Trainer::test_accuracy() {
  const Split& test = data_.test;
  const std::vector<int64_t> order = in_order(test.size());
  int64_t correct = 0;
  for (int64_t first = 0; first < test.size(); first += batch_) {
    const int64_t rows = std::min(batch_, test.size() - first);
    stage(test, std::span(order).subspan(first, rows));
    predict_.write(inference_.input, examples_);
    predict_.run();
    const Tensor logits = predict_.read(inference_.logits);
    for (int64_t row = 0; row < rows; ++row) {
      correct += predicts({&logits(row, 0), size_t(logits.shape[1])}, test.labels[first + row]);
    }
  }
  return double(correct) / double(test.size());
}

void Trainer::stage(const Split& split, std::span<const int64_t> indices) {
  const size_t width = examples_.size() / batch_;
  for (size_t row = 0; row < indices.size(); ++row) {
    data_.copy_example(split, indices[row], std::span(examples_).subspan(row * width, width));
    labels_[row] = split.labels[indices[row]];
  }
}

}  // namespace lockstep
