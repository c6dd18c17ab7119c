// Joins the shards of check and fuzz.
#pragma once

#include "harness/merge/parts.hpp"
#include "harness/results/check_report.hpp"

namespace lockstep::merge {

/// What one `check` or `fuzz` would have reported. With `labelled`, each result says its device.
CheckReport join_shards(const Shards& shards, bool labelled);

/// Adds the report of another device, or of another shard.
void append(CheckReport& all, CheckReport more);

}  // namespace lockstep::merge
