#pragma once

#include "engine/base/progress.hpp"
#include "engine/train/trainer.hpp"
#include "harness/results/document.hpp"

namespace lockstep {

struct Epoch {
  int64_t number;
  double loss;
  double accuracy;
  double seconds;
  int64_t skipped_steps;
};

/// Trains, tests and saves, epoch by epoch.
struct Training {
  Trainer& trainer;
  int64_t last_epoch;
  std::string save_file;  ///< May be empty.
  std::string data_path;
  Progress progress;
  std::function<void(const Epoch&)> on_epoch;

  /// The item fails if the model diverges. The document keeps the epochs before an error too.
  void run(Item& item, Json& document) const;
};

}  // namespace lockstep
