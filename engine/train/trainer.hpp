#pragma once

#include <functional>
#include <vector>

#include "engine/graph/executor.hpp"
#include "engine/train/dataset.hpp"

namespace lockstep {

/// Trains one network on one backend. The seed fixes the weights, the batches and the dropout.
/// The backend and the data must outlive the trainer.
class Trainer {
 public:
  Trainer(Backend& backend, const Network& network, const Dataset& data, uint32_t seed);
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  int64_t stored_values() const { return training_.stored_values(); }
  /// Whole batches only. The examples left over differ from epoch to epoch.
  int64_t steps_per_epoch() const { return data_.train.size() / batch_; }

  /// One pass over the shuffled training examples. Returns the mean loss of its steps.
  double train_epoch(const std::function<void(int64_t steps_done)>& on_step = {});
  /// The share of the test examples that are classified correctly.
  double test_accuracy();

 private:
  /// Fills the staging batch. Rows beyond `indices` keep what they held.
  void stage(const Split& split, std::span<const int64_t> indices);

  const Dataset& data_;
  uint32_t seed_;
  uint32_t epoch_ = 0;
  int64_t batch_;
  Model training_;
  ValueId loss_total_;
  Model inference_;
  Store store_;
  Executor step_;
  Executor predict_;
  std::vector<double> examples_;
  std::vector<double> labels_;
};

}  // namespace lockstep
