#pragma once

#include "engine/train/checkpoint.hpp"
#include "harness/check/envelope.hpp"

namespace lockstep {

/// A checkpoint's model on one backend, ready for inference.
struct LoadedModel {
  Store store;
  std::vector<std::string> warnings;
};

LoadedModel load_model(const Checkpoint& checkpoint, Backend& backend);

/// Tells whether a backend makes of a checkpoint's probe what the backend that saved it did.
/// The checkpoint must outlive it.
class ProbeReplay {
 public:
  explicit ProbeReplay(const Checkpoint& checkpoint);

  /// Names the first layer that disagrees, and the side that the oracle takes.
  Judgement judge(Backend& backend, Store& store) const;

 private:
  std::vector<Snapshot> replay(Backend& backend, Store& store) const;
  Judgement judge_layer(size_t layer, const NamedTensor& actual, const Backend& backend) const;

  const Checkpoint& checkpoint_;
  OracleRuns oracle_;
};

}  // namespace lockstep
