#pragma once

#include "harness/gate/runs/run_gate.hpp"

namespace lockstep::gate {

/// Adds the keys that docs/training-gates.md describes to those of every gate.
void write_run_report(const Goals& goals, const RunReport& report, Json& document);

}  // namespace lockstep::gate
