// How far correct arithmetic can take a whole network from the oracle.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/core/backend.hpp"
#include "harness/compare/compare.hpp"

namespace lockstep {

/// Every tensor that one pass wrote, in the order of writing.
struct Snapshot {
  std::string pass;  ///< Such as "step1" or "inference".
  std::vector<NamedTensor> tensors;
};

/// The name of the first tensor whose bits differ between two runs of one pass.
std::optional<std::string> first_different(const Snapshot& a, const Snapshot& b);

/// One tensor's RMS deviation over the noisy runs.
struct Envelope {
  std::vector<double> elements;  ///< Each one's own, or its row's if that is larger.
  double whole = 0;              ///< Of the deviation's norm.
};

struct OracleRuns {
  std::vector<Snapshot> clean;
  std::vector<std::vector<Envelope>> envelopes;  ///< By pass and tensor.
};

/// Calls `run` on the reference as it is, and then many times, from several threads, on references
/// that add noise of each op's own error scale and of its output's type. With `tf32`, products are
/// as noisy as TF32's.
OracleRuns run_oracle(const std::function<std::vector<Snapshot>(Backend&)>& run, bool tf32);

/// For a comparison in the envelope regime, at f32's roundoff.
Expected within_envelope(const Shape& shape, std::span<const double> values,
                         std::span<const double> envelope);

}  // namespace lockstep
