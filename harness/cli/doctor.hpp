// How `doctor` shows what it finds in a process. `watch` does the same after a hang.
#pragma once

#include "harness/cli/command.hpp"
#include "harness/doctor/problems.hpp"
#include "harness/doctor/stacks.hpp"

namespace lockstep::cli {

/// Prints them, and appends them to the document's `problems`.
void report_problems(const std::vector<Problem>& problems, std::string_view label, Console& console,
                     Json& document);

/// Prints them, and sets the document's `threads`.
void report_stacks(const std::vector<ThreadStack>& stacks, Console& console, Json& document);

}  // namespace lockstep::cli
