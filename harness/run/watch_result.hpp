#pragma once

#include "harness/results/checklist.hpp"
#include "harness/results/json.hpp"
#include "harness/run/watch.hpp"

namespace lockstep {

/// Adds and judges an item for the command, its use of the GPU if that was asked about, and each
/// process that it left behind and that did not end well. Writes the keys of `watch`, and returns
/// the findings.
std::vector<std::string> judge_watch(const WatchRequest& request, const WatchReport& report,
                                     Checklist& list, Json& document);

}  // namespace lockstep
