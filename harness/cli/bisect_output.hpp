#pragma once

#include "bisect/bisect.hpp"
#include "harness/cli/command.hpp"
#include "harness/gate/locate.hpp"

namespace lockstep::cli {

/// Where in a network each culprit's change is, if that is known.
using Locations = std::map<int, gate::Location>;

void print_report(const bisect::Report& report, const Locations& locations,
                  const std::string& metric, Console& console);
void describe_report(const bisect::Report& report, const Locations& locations, Json& document);

}  // namespace lockstep::cli
