#pragma once

#include "harness/cli/command.hpp"

namespace lockstep::cli {

/// After a usage error, puts `document` in place of any earlier result of that command in the
/// files that `--json` and `--junit` name, where it would pass for this run's. Other files stay.
void replace_stale_results(const std::vector<std::string>& arguments, const Json& document);

}  // namespace lockstep::cli
