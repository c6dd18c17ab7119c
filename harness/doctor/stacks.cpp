#include "harness/doctor/stacks.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "engine/base/text.hpp"
#include "harness/doctor/modules.hpp"

namespace lockstep {
namespace {

std::string activity_of(pid_t pid, const Task& thread) {
  if (thread.state == 'R') return "running";
  if (thread.state == 'T' || thread.state == 't') return "stopped";
  const std::string place = read_proc(pid, fmt::format("task/{}/wchan", thread.id));
  return place.empty() || place == "0" ? "waiting" : "waiting in " + place;
}

}  // namespace

std::vector<ThreadStack> stacks_of(pid_t pid) {
  std::vector<ThreadStack> stacks;
  for (const Task& thread : threads_of(pid)) {
    if (thread.state != 'Z') stacks.push_back({pid, thread, activity_of(pid, thread)});
  }
  ProcessImage image(pid);
  std::map<uint64_t, std::string> places;
  for (ThreadStack& stack : stacks) {
    if (stack.thread.state == 'D') {
      // Waiting for it to stop might never end.
      stack.problem = "the thread is inside the kernel or a driver, and cannot be interrupted";
      continue;
    }
    std::string problem;
    for (const uint64_t address : image.unwind(stack.thread.id, problem)) {
      if (!places.contains(address)) places[address] = image.describe(address);
      stack.frames.push_back(places[address]);
    }
    if (stack.frames.empty()) stack.problem = ptrace_failure(problem);
  }
  return stacks;
}

std::string ptrace_failure(const std::string& reason) {
  return fmt::format(
      "ptrace failed ({}). It needs the same user, no debugger attached, "
      "kernel.yama.ptrace_scope at 0 (or 1, for a command that Lockstep started), and in a "
      "container perhaps --cap-add SYS_PTRACE",
      reason);
}

std::vector<std::string> describe(const std::vector<ThreadStack>& stacks) {
  std::vector<std::string> lines;
  for (auto stack = stacks.begin(); stack != stacks.end(); ++stack) {
    const auto alike = [&](const ThreadStack& other) {
      return other.process == stack->process && other.thread.name == stack->thread.name &&
             other.activity == stack->activity && other.frames == stack->frames;
    };
    if (std::any_of(stacks.begin(), stack, alike)) continue;
    std::vector<std::string> ids;
    for (const ThreadStack& other : stacks) {
      if (alike(other)) ids.push_back(std::to_string(other.thread.id));
    }
    lines.push_back(fmt::format("thread{} {} ({}) of process {}, {}:", ids.size() > 1 ? "s" : "",
                                join(ids), stack->thread.name, stack->process, stack->activity));
    if (!stack->problem.empty()) lines.push_back("  no stack: " + stack->problem);
    for (size_t i = 0; i < stack->frames.size(); ++i) {
      lines.push_back(fmt::format("  #{:<2} {}", i, stack->frames[i]));
    }
  }
  return lines;
}

}  // namespace lockstep
