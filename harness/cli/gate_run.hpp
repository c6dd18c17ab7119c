// The flags and the output of `gate --run`.
#pragma once

#include "harness/cli/command.hpp"
#include "harness/gate/runs/request.hpp"

namespace lockstep::cli {

struct GateRun {
  /// The flags that every gate has are filled in by the command.
  gate::RunRequest request;
  gate::GoalOptions goals;

  void declare(Options& options);
  /// Throws InputError if one of its flags is given without --run, or its baseline.
  void require_unused(const std::string& baseline) const;
  void run(bool accept, Console& console, Json& document, Checklist& list);
};

}  // namespace lockstep::cli
