// Prints the reports of check, fuzz, replay and merge.
#pragma once

#include "harness/cli/command.hpp"
#include "harness/results/check_report.hpp"

namespace lockstep::cli {

/// The verdict of the list, which must hold the report's items, and then the failures.
void print_report(Console& console, const CheckReport& report, const Checklist& list);

/// A line for each of `environment.backends`. In a merge, `device` chooses the results.
void print_backends(Console& console, const CheckReport& report, const Json& backends,
                    const std::string& device = "");

}  // namespace lockstep::cli
