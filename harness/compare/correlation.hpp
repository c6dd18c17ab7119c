// Reads from the data whether roundings are related. A case's generator knows most of that, but a
// user's activations do not say.
#pragma once

#include "harness/compare/compare.hpp"

namespace lockstep {

/// The model of rounding errors that a call's inputs admit. It also raises the scale of sums whose
/// terms recur, and marks errors that whole tensors share.
Regime regime_of(const Call& call, const Inputs& inputs, Outputs& expected);

/// Equal results have equal errors, as on a plain background or in padding, so they count as one in
/// the statistical rules.
void count_equal_results_once(Expected& expected);

/// For generated inputs that are otherwise random, but take so few values that roundings recur.
void allow_for_few_values(const Call& call, const Inputs& inputs, Outputs& expected);

}  // namespace lockstep
