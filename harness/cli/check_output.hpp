#pragma once

#include "harness/check/check.hpp"
#include "harness/cli/command.hpp"

namespace lockstep::cli {

/// The command that runs one result again.
using Rerun = std::function<std::string(const Result&)>;

/// The verdict, then the failures, then a line for each backend.
void print_report(Console& console, const CheckReport& report, const std::vector<Target>& targets,
                  const Rerun& rerun);

void add_to_json(Json& document, const CheckReport& report, const std::vector<Target>& targets,
                 const Rerun& rerun);

/// A judgement's details, with its cause and the advice for that after the worst element.
std::vector<std::string> details_with_cause(const Judgement& judgement);

}  // namespace lockstep::cli
