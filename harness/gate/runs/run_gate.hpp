// A gate on the user's own command, from checkouts or a baseline to the verdict.
#pragma once

#include "harness/gate/program.hpp"
#include "harness/gate/runs/bisect_plan.hpp"
#include "harness/gate/runs/request.hpp"
#include "harness/gate/runs/seeds.hpp"
#include "harness/gate/runs/stored_runs.hpp"

namespace lockstep::gate {

struct RunReport {
  std::string base_commit;
  std::string head_commit;
  SeedReport seeds;
  Comparisons comparisons;  ///< Those of the goals come first.
  /// How the two sides' dumps differ. That explains a failure, and is none itself.
  std::optional<Location> dumps;
  std::optional<BisectPlan> bisect;
  int runs = 0;
  int resumed_runs = 0;  ///< Those of `runs` that came from the journal.
  fs::path folder;       ///< Of the last runs' output, and the dumps.
};

/// Throws Unavailable if the base cannot be built, or the command does not run the checkouts.
RunReport gate_revisions(const RunRequest& request);

RunReport gate_against(const StoredRuns& stored, const RunRequest& request);

/// Writes the baseline, unless there is a comparison that says why not. `old` may be empty.
RunReport accept_runs(const StoredRuns& old, const RunRequest& request);

}  // namespace lockstep::gate
