#pragma once

#include "harness/cli/command.hpp"
#include "harness/diff/diff.hpp"

namespace lockstep::cli {

/// The verdict, then how it was reached. With `list`, a line for every tensor as well.
void print_diff(Console& console, const DiffReport& report, const Dump& expected,
                const Dump& actual, bool list);

void add_to_json(Json& document, const DiffReport& report, const Dump& expected,
                 const Dump& actual);

}  // namespace lockstep::cli
