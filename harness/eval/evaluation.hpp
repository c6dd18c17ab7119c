// Whether a saved model still does what it did, and if not, whether it or its data is at fault.
#pragma once

#include "engine/train/fall.hpp"
#include "harness/check/sample_replay.hpp"
#include "harness/results/document.hpp"

namespace lockstep {

/// The checkpoint and the backend must outlive it.
struct Evaluation {
  const Checkpoint& checkpoint;
  Backend& backend;
  LoadedModel model;
  Judgement replay;
  std::optional<Dataset> data;  ///< Missing only if the replay has failed.
  TestResult test;
  std::vector<Movement> moved;
  /// The earliest layer or field at fault, and why. Empty if all is well.
  std::string first;
  std::string cause;

  /// Judges the sample batch, the inputs and the accuracy. Throws InputError for unreadable data.
  void judge(const std::string& data_path, Checklist& list);
  /// Every layer's output for the first batch of test examples, in the layers' order.
  void dump(const std::string& file, const Dataset& examples);
  void add_to(Json& document) const;
};

}  // namespace lockstep
