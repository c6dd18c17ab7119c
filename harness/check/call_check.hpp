#pragma once

#include "engine/core/backend.hpp"
#include "harness/check/result.hpp"

namespace lockstep {

/// A call, its inputs, and what the oracle expects of them.
struct Trial {
  Call call;
  Inputs inputs;
  Outputs expected;
  Regime regime = Regime::independent;
};

Trial make_trial(const Call& call, Inputs inputs, bool correlated = false);

/// Runs one row twice, on outputs and workspace full of NaN. Beside the values it checks that the
/// inputs are unchanged, that a deterministic row repeats its bits, and, with `guard_zones`, that
/// nothing is written past the end of a buffer.
Judgement check_call(Backend& backend, const Kernel& kernel, const Trial& trial,
                     bool guard_zones = true);

}  // namespace lockstep
