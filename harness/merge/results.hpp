// Joins the shards of check and fuzz.
#pragma once

#include "harness/merge/parts.hpp"

namespace lockstep::merge {

/// Whether a result has the status fail, crashed or hung.
bool failed(const Json& result);

/// The keys that one `check` or `fuzz` would have written, with its `verdict`.
/// With `labelled`, each result says its `device`.
Json join_results(const Run& run, bool labelled);

/// Adds another device's keys, from `join_results`. The verdict is the worse of the two.
void add_results(Json& all, const Json& more);

}  // namespace lockstep::merge
