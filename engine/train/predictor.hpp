#pragma once

#include <span>
#include <vector>

#include "engine/graph/executor.hpp"
#include "engine/train/dataset.hpp"
#include "engine/train/regression.hpp"

namespace lockstep {

void write_batch(Executor& executor, const Model& model, const Batch& batch);
/// Starts the carried states from zero.
void forget(Executor& executor, const Model& model);

struct TestResult {
  double accuracy = 0;  ///< The share of the labels that it got right. In regression, R².
  /// If any scores held NaN or infinity, the first layer that did in their batch.
  std::string first_not_finite;
  /// How many independent labels the accuracy is worth: fewer than there are, if those of one
  /// example tend to be right together.
  double trials = 0;
  RegressionErrors errors;  ///< In regression only.
};

/// "accuracy", or "R²".
std::string_view score_name(const Network& network);

/// What to try when a model in this precision is not finite.
std::string advice_on_overflow(Precision precision);

/// A network in inference mode, on the model that `store` holds. The backend and the network must
/// outlive it.
class Predictor {
 public:
  Predictor(Backend& backend, const Network& network, int64_t batch, Precision precision,
            Store& store);
  Predictor(const Predictor&) = delete;
  Predictor& operator=(const Predictor&) = delete;

  /// A row of scores for each label of one whole batch, from states of zero.
  Tensor scores(const Batch& batch);
  /// The fields that it reads and each layer's output, in order, from states of zero.
  std::vector<NamedTensor> layer_outputs(const Batch& batch);
  TestResult test(const Dataset& data);

 private:
  /// Those of the last run.
  std::vector<NamedTensor> read_layers();

  const Network& network_;
  int64_t batch_;
  Model model_;
  Executor executor_;
};

/// Text that a model of characters draws, going on from the first test example.
std::string sample_text(Backend& backend, const Network& network, Precision precision, Store& store,
                        const Dataset& data, int64_t length, uint32_t seed);

}  // namespace lockstep
