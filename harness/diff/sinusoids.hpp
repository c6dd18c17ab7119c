// A table of sines and cosines, as of a rotary embedding, has the rounding of its large angles.
#pragma once

#include "harness/diff/causes/causes.hpp"
#include "harness/diff/judge.hpp"

namespace lockstep {

/// Passes a failed pair if each of the expected columns is a sinusoid in the position, and each
/// error is within what rounding its angle gives.
void excuse_if_rounded_angles(const TensorPair& pair, PairVerdict& verdict);

}  // namespace lockstep
