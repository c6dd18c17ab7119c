// What a gate adds once its seeds are judged.
#pragma once

#include "harness/gate/runs/dumps.hpp"
#include "harness/gate/runs/run_gate.hpp"
#include "harness/gate/runs/side_runner.hpp"

namespace lockstep::gate {

/// Holds the head's dump to the golden, compares it with the base's if that is on offer, and says
/// how to bisect a failure. `top` is that of the repository, or empty if bisect could not run the
/// command as the gate did.
void conclude(const RunRequest& request, SideRunner& head, const MakeDump& base_dump,
              const MakeDump& base_dump_again, const fs::path& top, RunReport& report);

/// Notes the counts, and ends the journal unless more seeds could settle the gate.
void close_journal(RunJournal& journal, RunReport& report);

}  // namespace lockstep::gate
