// Puts the runs of several devices side by side.
#pragma once

#include "harness/merge/gates.hpp"
#include "harness/merge/results.hpp"

namespace lockstep::merge {

/// Each also notes in the document what was merged, and each device's own verdict.
CheckReport join_checks(const std::vector<Shards>& runs, Json& document);
gate::Report join_gates(const std::vector<Shards>& runs, Json& document);

}  // namespace lockstep::merge
