// The further calls and inputs of the stress checks. docs/cases.md lists them.
#pragma once

#include "harness/run/call_check.hpp"

namespace lockstep {

/// Fills in those of the checks that suit the trial.
Trial with_stress_checks(const Stress& stress, Trial trial);

/// Valid inputs for the same call that give other results.
Inputs other_inputs(const Trial& trial);

/// "axis=1" or "no b", as the second call has it.
std::string difference(const Call& first, const Call& second);

}  // namespace lockstep
