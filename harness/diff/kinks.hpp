// A gradient's error may jump where one unit of a ReLU or a max pool is on in one run only.
#pragma once

#include "harness/diff/causes/causes.hpp"
#include "harness/diff/judge.hpp"
#include "harness/diff/later_pairs.hpp"

namespace lockstep {

/// For a gradient. `reached` is the error that rounding had reached before it.
void excuse_if_kink(const TensorPair& pair, double reached, const LaterPairs& later,
                    PairVerdict& verdict);

}  // namespace lockstep
