#pragma once

#include "bisect/bisect.hpp"
#include "harness/cli/command.hpp"

namespace lockstep::cli {

void print_report(const bisect::Report& report, const std::string& metric, Console& console);

/// Adds the report's keys to the JSON document, its verdict among them.
void describe_report(const bisect::Report& report, Json& document);

}  // namespace lockstep::cli
