#pragma once

#include "engine/base/process.hpp"

namespace lockstep::bisect {

/// Like `run_process`, but through a launcher such as `srun -p gpu`, unless that is empty.
///
/// The launcher is given one argument: a script beside the process's folder, which the other
/// machine must see at the same path. That script keeps the time and the time limit, so neither
/// includes the queue. Throws InputError if the launcher fails, which says nothing of the process.
Termination launch(const std::string& launcher, const Process& process, const File& output,
                   const File& errors);

}  // namespace lockstep::bisect
