// The baseline of a gate on the user's command. docs/training-gates.md describes the format.
#pragma once

#include "engine/base/output.hpp"
#include "harness/gate/record.hpp"
#include "harness/gate/runs/goal.hpp"
#include "harness/gate/runs/seed_run.hpp"

namespace lockstep::gate {

struct StoredRuns {
  std::string commit;  ///< Empty outside git.
  std::string command;
  Machine machine;
  std::vector<std::string> metrics;
  std::vector<std::string> maximized;  ///< Those of them.
  bool deterministic = false;
  /// What the command writes, and the golden of it beside this file. Both may be empty.
  std::string dump;
  std::string golden;
  SeedRuns runs;

  /// With the readings of these goals alone. Throws InputError if it lacks one.
  SeedRuns runs_for(const Goals& goals, const std::string& file) const;
};

FileKind stored_runs_file();

/// Throws InputError with the file and the cause.
StoredRuns read_stored_runs(const std::string& file);
void write_stored_runs(const std::string& file, const StoredRuns& stored);

Machine this_machine();

}  // namespace lockstep::gate
