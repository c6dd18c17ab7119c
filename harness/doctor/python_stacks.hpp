// Where the threads of Python processes are, as py-spy reads it.
#pragma once

#include <string>
#include <vector>

#include "harness/doctor/procfs.hpp"
#include "harness/results/json.hpp"

namespace lockstep {

struct PythonThread {
  pid_t id = 0;  ///< The system's, if py-spy could tell it.
  std::string name;
  bool holds_gil = false;
  std::vector<std::string> frames;  ///< Innermost first.
};

struct PythonStacks {
  pid_t process = 0;
  std::vector<PythonThread> threads;
  std::string problem;  ///< Why there are no threads.
};

/// For those that run Python, which go on afterwards. py-spy gets `seconds` for each, and is not
/// tried again once it has overrun that twice.
std::vector<PythonStacks> python_stacks_of(const std::vector<Task>& processes, double seconds = 10);

/// Lines for a report. Threads whose stacks are the same share one, as do processes' problems.
std::vector<std::string> describe(const std::vector<PythonStacks>& stacks);

void add_python_stacks(Json& document, const std::vector<PythonStacks>& stacks);

}  // namespace lockstep
