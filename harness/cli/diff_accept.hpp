// `lockstep diff --accept`, and what `diff` says of a golden.
#pragma once

#include "harness/cli/console.hpp"
#include "harness/diff/golden.hpp"

namespace lockstep::cli {

/// Adds an item for each dump. With `list`, every tensor that moved is printed.
void accept_golden(const std::string& golden, const std::vector<std::string>& dumps,
                   AcceptOptions options, bool list, Console& console, Json& document,
                   Checklist& items);

/// Its tensors, noise and options, in a line each.
std::vector<std::string> describe_golden(const DumpGolden& golden);
Json golden_json(const DumpGolden& golden);

}  // namespace lockstep::cli
