// The noise that a golden's dumps showed. It only ever widens a tolerance: two machines that happen
// to share most of their kernels say little of a third.
#pragma once

#include <map>
#include <string>

#include "harness/diff/judge.hpp"

namespace lockstep {

struct StoredNoise {
  std::map<std::string, PairErrors> by_name;
  /// The actual dump is being accepted as correct. Its own error is then a tensor's noise, if that
  /// is spread like rounding.
  bool measuring = false;

  /// Judges a pair again under its noise, unless the usual rules have passed it beyond doubt. Call
  /// it in the order of the layers. If the noise counts, it is put in `known`.
  void reconsider(const DumpTensor& expected, const DumpTensor& actual,
                  const Tolerances& tolerances, Circumstances& known, PairVerdict& verdict);

  int64_t computed = 0;  ///< The tensors so far that are neither inputs nor parameters.
};

}  // namespace lockstep
