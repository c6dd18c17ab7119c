#pragma once

#include "harness/doctor/nvml.hpp"
#include "harness/doctor/problems.hpp"
#include "harness/doctor/stacks.hpp"
#include "harness/run/watchdog.hpp"

namespace lockstep {

struct WatchReport {
  int status = 0;    ///< As waitpid() gave it, unless it hung.
  std::string hang;  ///< Why it counts as hung.
  std::vector<ThreadStack> stacks;
  std::vector<Problem> problems;  ///< What may have caused the hang.
  std::vector<Task> left_behind;  ///< These outlived the command, and were killed.
  std::optional<GpuUse> gpu;
  double seconds = 0;
};

/// Runs the command under the watchdog, and passes its output on. A signal that would end this
/// process reaches the command first, and takes effect once nothing of it is left.
WatchReport watch_command(const std::vector<std::string>& command, const Patience& patience,
                          bool measure_gpu);

}  // namespace lockstep
