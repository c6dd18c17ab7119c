#pragma once

#include "engine/graph/executor.hpp"
#include "harness/cli/console.hpp"

namespace lockstep::cli {

constexpr const char* plan_help =
    "Run each convolution on the row that this file names; time and add any that it lacks";

/// Places the executor's convolutions as the file says. Calls that it does not name get their
/// fastest rows, and are added to it. Throws InputError for a file of another kind or backend.
void follow_plan(const std::string& file, Backend& backend, Executor& executor, Console& console);

}  // namespace lockstep::cli
