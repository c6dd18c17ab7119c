// A gate's result, as items and as JSON. docs/gating.md describes the keys.
#pragma once

#include "harness/gate/gate.hpp"
#include "harness/results/json.hpp"

namespace lockstep::gate {

/// Adds an item for each comparison.
void add_items(const Comparisons& comparisons, Checklist& list);

/// "pass", "fail" or "inconclusive"
const char* status_of(const Comparison& comparison);

/// Of the records it keeps only the commits, machines, curves and usual times.
void write_report(const Report& report, Json& document);
Report read_report(const Json& document);

/// What a merge needs to judge the seeds of all shards.
void write_share(const Share& share, Json& document);
Share read_share(const Json& document);

}  // namespace lockstep::gate
