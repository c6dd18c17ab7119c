// Some faults show only after another call, on other threads or at an enormous size. This decides
// which cases are also run in such circumstances. docs/cases.md lists the rules.
#pragma once

#include "harness/run/call_check.hpp"

namespace lockstep {

/// The same inputs with one attribute changed, or an optional input left out.
std::vector<Trial> neighbours_of(const Trial& trial);

/// Valid inputs for the same call that give other results.
Inputs other_inputs(const Trial& trial);

/// "axis=1" or "no b", as the second call has it.
std::string difference(const Call& first, const Call& second);

}  // namespace lockstep
