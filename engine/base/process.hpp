#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "engine/base/open_file.hpp"

namespace lockstep {

struct Process {
  std::vector<std::string> arguments;
  fs::path folder = ".";
  /// NAME=VALUE, on top of our own. Those that would point git at another repository are dropped.
  std::vector<std::string> environment;
  std::optional<double> time_limit;
  /// Called several times a second while it runs.
  std::function<void()> on_wait;
};

struct Termination {
  int code = 0;  ///< As a shell gives it: 128 + N for signal N.
  bool hung = false;
  double seconds = 0;

  bool succeeded() const { return code == 0 && !hung; }
  /// Such as "exited with 2".
  std::string describe() const;
};

/// How it ended, and the last line that it wrote to `errors`.
std::string failure_in(const Termination& termination, const File& errors);

/// Runs it with no input, in a process group of its own. That group is killed when the process
/// ends, when its time is up, and when we die, even by SIGKILL. Throws InputError if it cannot
/// start.
Termination run_process(const Process& process, const File& output, const File& errors);

}  // namespace lockstep
