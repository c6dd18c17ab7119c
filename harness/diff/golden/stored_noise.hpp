// The noise that a golden's dumps showed. It only ever widens a tolerance: two machines that happen
// to share most of their kernels say little of a third.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "harness/diff/judge.hpp"

namespace lockstep {

/// The largest tolerance that the types of a run's tensors have had so far. The noise of a 16-bit
/// run, in its widened logits too, says nothing of an f32 run.
struct Coarseness {
  double tolerance = 0;

  void add(const DumpTensor& expected, const DumpTensor& actual, const PairVerdict& verdict);
};

struct TensorNoise {
  std::map<double, PairErrors> by_coarseness;

  void add(double coarseness, const PairErrors& errors);
  /// The largest of the runs that were no coarser than this.
  std::optional<PairErrors> up_to(double coarseness) const;
  double largest_norm() const;
};

struct StoredNoise {
  std::map<std::string, TensorNoise> by_name;
  /// The actual dump is being accepted as correct. Its own error is then a tensor's noise, if that
  /// is spread like rounding.
  bool measuring = false;

  /// Judges a pair again under its noise, unless the usual rules have passed it beyond doubt. Call
  /// it in the order of the layers. If the noise counts, it is put in `known`.
  void reconsider(const DumpTensor& expected, const DumpTensor& actual,
                  const Tolerances& tolerances, Circumstances& known, PairVerdict& verdict);

  int64_t computed = 0;    ///< The tensors so far that are neither inputs nor parameters.
  bool any_large = false;  ///< One of those had enough elements to show a pattern.
  Coarseness coarseness;
};

}  // namespace lockstep
