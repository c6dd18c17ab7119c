// A gradient's error may jump where one unit of a ReLU or a max pool is on in one run only.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "harness/diff/causes/causes.hpp"
#include "harness/diff/judge.hpp"
#include "harness/diff/later_pairs.hpp"

namespace lockstep {

class KinkRules {
 public:
  KinkRules(const Matching& matching, const std::set<const DumpTensor*>& gradients);

  /// For each gradient in turn. `reached` is the error that those before it have reached.
  void excuse_if_kink(const TensorPair& pair, double reached, const LaterPairs& later,
                      PairVerdict& verdict);
  bool any_found() const { return rounding_.has_value(); }

 private:
  std::vector<TensorPair> forward_;  ///< The layers of the forward pass that both dumps hold.
  std::optional<double> rounding_;   ///< The error that had been reached at the first kink.
  bool any_seen_ = false;
};

}  // namespace lockstep
