#pragma once

#include <string>
#include <vector>

#include "harness/doctor/procfs.hpp"

namespace lockstep {

struct ThreadStack {
  pid_t process = 0;
  Task thread;
  std::string activity;             ///< Such as "running" or "waiting in futex_wait".
  std::vector<std::string> frames;  ///< Innermost first.
  std::string problem;              ///< Why there are no frames.
};

/// Every thread of the process, which goes on afterwards.
std::vector<ThreadStack> stacks_of(pid_t pid);

/// The system's reason, and what tracing needs.
std::string ptrace_failure(const std::string& reason);

/// Lines for a report. Threads whose stacks are the same share one.
std::vector<std::string> describe(const std::vector<ThreadStack>& stacks);

}  // namespace lockstep
