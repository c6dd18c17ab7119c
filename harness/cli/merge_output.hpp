#pragma once

#include "harness/cli/command.hpp"

namespace lockstep::cli {

/// For a merged check or fuzz: the verdict, the failures, and a line for each device's backends.
void print_merged(Console& console, const Json& document, const std::string& verdict);

}  // namespace lockstep::cli
