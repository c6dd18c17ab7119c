// The result of `doctor`. That of `watch` has problems and stacks too.
#pragma once

#include <map>

#include "harness/doctor/problems.hpp"
#include "harness/doctor/stacks.hpp"
#include "harness/results/checklist.hpp"
#include "harness/results/json.hpp"

namespace lockstep {

struct BackendFacts {
  std::string name;
  std::string reason;  ///< Why it is unavailable, if it is.
  std::map<std::string, std::string> facts;
  size_t kernels = 0;
};

struct DoctorReport {
  std::vector<Problem> problems;
  std::vector<ThreadStack> stacks;
};

/// Adds and judges an item for each backend and each side of the process, and writes the keys of
/// `doctor`. Throws InputError if there is no such process.
DoctorReport examine_process(pid_t pid, const std::vector<BackendFacts>& backends, bool with_stacks,
                             Checklist& list, Json& document);

void add_problems(Json& document, const std::vector<Problem>& problems);
void add_stacks(Json& document, const std::vector<ThreadStack>& stacks);

}  // namespace lockstep
