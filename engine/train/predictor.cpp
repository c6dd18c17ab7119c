#include "engine/train/predictor.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

bool predicts(std::span<const double> logits, int32_t label) {
  return std::ranges::none_of(logits, [](double logit) { return std::isnan(logit); }) &&
         std::ranges::max_element(logits) - logits.begin() == label;
}

}  // namespace

Predictor::Predictor(Backend& backend, const Network& network, int64_t batch, Store& store)
    : model_(build_model(network, {Mode::inference, batch, backend.real_type()})),
      executor_(backend, model_.graph, store) {}

std::vector<NamedTensor> Predictor::layer_outputs(std::span<const double> examples) {
  executor_.write(model_.input, examples);
  executor_.run();
  std::vector<NamedTensor> outputs = executor_.read_results();
  outputs.insert(outputs.begin(), {model_.graph[model_.input].name, executor_.read(model_.input)});
  return outputs;
}

double Predictor::test_accuracy(const Dataset& data) {
  const Split& test = data.test;
  const TensorType& input = model_.graph[model_.input].type;
  const std::vector<int64_t> order = in_order(test.size());
  std::vector<double> examples(input.count());
  int64_t correct = 0;
  for (int64_t first = 0; first < test.size(); first += input.shape[0]) {
    // In a last, partial batch the other rows keep what they held, and are not counted.
    const int64_t rows = std::min(input.shape[0], test.size() - first);
    data.copy_examples(test, std::span(order).subspan(first, rows), examples);
    executor_.write(model_.input, examples);
    executor_.run();
    const Tensor logits = executor_.read(model_.logits);
    for (int64_t row = 0; row < rows; ++row) {
      correct += predicts({&logits(row, 0), size_t(logits.shape[1])}, test.labels[first + row]);
    }
  }
  return double(correct) / double(test.size());
}

}  // namespace lockstep
