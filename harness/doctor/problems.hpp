// What is wrong with the libraries, threads and settings of a running process.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace lockstep {

struct Problem {
  std::string kind;  ///< Such as "duplicate-library". docs/hangs.md lists them.
  std::string finding;
  std::string advice;
};

/// It reads /proc, the libraries' files and a few words of memory, and does not disturb the
/// process. `unchecked` receives what the system would not let us see.
std::vector<Problem> find_problems(pid_t pid, std::vector<std::string>* unchecked = nullptr);

}  // namespace lockstep
