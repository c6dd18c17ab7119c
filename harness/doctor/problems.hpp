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

/// What came of examining one side of a process.
struct Examination {
  std::string subject;
  std::vector<Problem> problems;
  std::vector<std::string> unchecked;  ///< What the system would not let us see, and why.
};

/// Its threads, libraries and variables. This reads /proc, the libraries' files and a few words of
/// memory, and does not disturb the process.
std::vector<Examination> examine_quietly(pid_t pid);
/// The problems that this finds.
std::vector<Problem> find_problems(pid_t pid);

}  // namespace lockstep
