// The noise that a second correct run shows, and tensors that hold nothing but noise.
#pragma once

#include <optional>
#include <span>

#include "harness/diff/judge.hpp"
#include "harness/diff/later_pairs.hpp"
#include "harness/diff/noise_run.hpp"
#include "harness/diff/padding.hpp"

namespace lockstep {

/// How two correct runs differ in one tensor, outside any padding. Nothing if that is not finite,
/// or if the tensor has no derived tolerance.
std::optional<PairErrors> noise_between(const DumpTensor& expected, const DumpTensor& other,
                                        const Tolerances& tolerances,
                                        std::span<const Padding> paddings);

class MeasuredNoise {
 public:
  explicit MeasuredNoise(const NoiseRun& run) : run_(run) {}

  /// The noise to allow in a tensor, if the run has it. Call it in the order of the layers.
  std::optional<PairErrors> at(const DumpTensor& expected, const Tolerances& tolerances,
                               std::span<const Padding> paddings);

 private:
  const NoiseRun& run_;
  double last_ = 0;
};

bool noise_could_hide_a_fault(const Circumstances& known, const Tolerance& tolerance);
/// For a tensor that passed although it could. `last_scale` is the size of the one before it.
void settle_under_large_noise(const Circumstances& known, double last_scale, PairVerdict& verdict);

/// Excuses a failure of a tensor that is zero but for rounding, as its neighbours' sizes show.
void excuse_if_only_noise(const DumpTensor& expected, bool gradient, double last_scale,
                          const LaterPairs& later, PairVerdict& verdict);

}  // namespace lockstep
