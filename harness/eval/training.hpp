#pragma once

#include "engine/base/progress.hpp"
#include "engine/train/trainer.hpp"
#include "harness/results/document.hpp"

namespace lockstep {

/// "accuracy 0.9500", or "R² 0.9500  RMSE 1.25".
std::string score_text(const Network& network, double accuracy, const RegressionErrors& errors);

struct Epoch {
  int64_t number;
  double loss;
  std::string score;  ///< On the test examples, in words.
  double seconds;
  int64_t skipped_steps;
};

/// Trains, tests and saves, epoch by epoch.
struct Training {
  Trainer& trainer;
  int64_t last_epoch;
  std::string save_file;  ///< May be empty.
  std::string data_path;
  int64_t first_saved = 1;  ///< Until this epoch or the last, `save_file` keeps what it holds.
  Progress progress;
  std::function<void(const Epoch&)> on_epoch;

  /// The item fails if the model diverges or learns nothing. The document keeps the epochs before
  /// an error too.
  void run(Item& item, Json& document) const;
};

}  // namespace lockstep
