// A first look at the pairs after the one that is being judged.
#pragma once

#include <optional>

#include "harness/diff/judge.hpp"
#include "harness/diff/matching.hpp"

namespace lockstep {

class LaterPairs {
 public:
  LaterPairs(const Matching& matching, size_t index, const Tolerances& tolerances)
      : matching_(matching), index_(index), tolerances_(tolerances) {}

  /// The pair `steps` after this one, for which `verdict` has given something.
  const Matching::Pair& pair(size_t steps) const { return matching_.pairs[index_ + steps]; }
  /// What it gives under the present tolerances. Nothing if it lies past the end, has one side or
  /// one element, or has no derived tolerance.
  std::optional<PairVerdict> verdict(size_t steps) const {
    if (index_ + steps >= matching_.pairs.size()) return {};
    const Matching::Pair& later = pair(steps);
    if (!later.actual || later.expected->count() <= 1) return {};
    PairVerdict found =
        judge_pair(*later.expected, *later.actual, tolerances_, {}, false, unreported);
    if (!found.tolerance.norm) return {};
    return found;
  }

 private:
  const Matching& matching_;
  size_t index_;
  const Tolerances& tolerances_;
};

}  // namespace lockstep
