// A case's generator knows when its values make roundings related. A user's activations do not
// say, so here it is read from the data.
#pragma once

#include "harness/compare/compare.hpp"

namespace lockstep::model {

/// The model of rounding errors that a call's inputs admit. It also raises the scale of sums whose
/// terms recur, and marks errors that whole tensors share.
Regime regime_of(const Call& call, const Inputs& inputs, Outputs& expected);

/// How many elements have the value of a typical one. Equal results have equal errors, as on a
/// plain background or in padding, so they count as one in the statistical rules.
double copies_among(const Expected& expected);

}  // namespace lockstep::model
