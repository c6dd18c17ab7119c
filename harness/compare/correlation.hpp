// Completes the oracle's tolerances from what the data shows of how roundings are related.
#pragma once

#include <optional>

#include "harness/compare/compare.hpp"

namespace lockstep {

struct ExpectedOutputs {
  Outputs outputs;
  Regime regime = Regime::independent;
};

/// A call's results, with their whole tolerances. A generator of inputs knows whether they are
/// `correlated`. A user's activations do not say, and then it is read from them.
ExpectedOutputs expect(const Call& call, const Inputs& inputs, std::optional<bool> correlated = {});

/// The first step of `expect`, and the tolerances that a golden pins.
ExpectedOutputs expect_from_formula(const Call& call, const Inputs& inputs, bool correlated);
/// The second, for generated inputs: random ones may take so few values that roundings recur.
void allow_for_few_values(const Call& call, const Inputs& inputs, Regime regime, Outputs& expected);

/// The model of rounding errors that a call's inputs admit. It also raises the scale of sums whose
/// terms recur, and marks errors that whole tensors share.
Regime regime_of(const Call& call, const Inputs& inputs, Outputs& expected);

/// Equal results have equal errors, as on a plain background or in padding, so they count as one in
/// the statistical rules.
void count_equal_results_once(Expected& expected);

}  // namespace lockstep
