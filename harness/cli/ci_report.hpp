// What a CI system reads. Both are made from a command's finished JSON document.
#pragma once

#include "harness/cli/command.hpp"

namespace lockstep::cli {

std::string junit_xml(const Json& document, double seconds);

bool in_github_job();
/// Prints a workflow command for each of the first failures, if this is a job of GitHub Actions.
void annotate_github_job(const Json& document, Console& console);

}  // namespace lockstep::cli
