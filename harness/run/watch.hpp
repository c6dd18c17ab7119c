#pragma once

#include "engine/base/process.hpp"
#include "harness/doctor/nvml.hpp"
#include "harness/doctor/problems.hpp"
#include "harness/doctor/python_stacks.hpp"
#include "harness/doctor/stacks.hpp"
#include "harness/run/watchdog.hpp"

namespace lockstep {

struct WatchRequest {
  std::vector<std::string> command;
  Patience patience;
  std::optional<double> min_gpu_util;
  /// Told of each process that keeps us waiting after the command's end.
  std::function<void(const Task&)> on_leftover;
};

struct WatchReport {
  Termination end;
  std::optional<GpuUse> gpu;
  /// Why the command was killed, or else what it left behind.
  std::string hang;
  std::vector<ThreadStack> stacks;
  std::vector<PythonStacks> python;
  std::vector<Problem> problems;  ///< What may have caused the hang.
  // What it left behind, and that did not end well.
  std::vector<Orphan> failed_orphans;
  std::vector<Orphan> stopped;  ///< Their own handler of SIGTERM chose the exit code.
  std::vector<Task> servers;    ///< Idle, and left running.
  std::vector<Task> killed;
  bool spun = false;
};

/// Runs the command under the watchdog until all that it started has ended or hung, and passes its
/// output on. A signal that would end this process reaches the command first, and takes effect once
/// nothing of it is left.
WatchReport watch_command(const WatchRequest& request);

}  // namespace lockstep
