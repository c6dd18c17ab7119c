#pragma once

#include <span>
#include <vector>

#include "engine/graph/executor.hpp"
#include "engine/train/dataset.hpp"

namespace lockstep {

/// A network in inference mode, on the model that `store` holds. The backend must outlive it.
class Predictor {
 public:
  Predictor(Backend& backend, const Network& network, int64_t batch, Store& store);
  Predictor(const Predictor&) = delete;
  Predictor& operator=(const Predictor&) = delete;

  /// The input and each layer's output, in order, for one whole batch.
  std::vector<NamedTensor> layer_outputs(std::span<const double> examples);
  /// The share of the test examples that are classified correctly.
  double test_accuracy(const Dataset& data);

 private:
  Model model_;
  Executor executor_;
};

}  // namespace lockstep
