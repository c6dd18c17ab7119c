#include "harness/run/watch_result.hpp"

#include <algorithm>
#include <array>
#include <csignal>

#include "engine/base/text.hpp"
#include "harness/doctor/report.hpp"

namespace lockstep {
namespace {

/// A script's last act is often to stop its helpers. A later SIGKILL means a lack of memory.
bool was_dismissed(const Termination& orphan, const Termination& command) {
  const int signal = orphan.code - 128;
  return std::ranges::count(std::array{SIGTERM, SIGINT, SIGHUP, SIGPIPE}, signal) > 0 ||
         (signal == SIGKILL && orphan.seconds < command.seconds + 1);
}

std::string gpu_complaint(const GpuUse& gpu, double required, double seconds) {
  if (gpu.at_most == 0) {
    return fmt::format("never touched the GPU ({}) in {:.1f} s{}", gpu.card, seconds,
                       seconds < 2 ? ", though so short a run can escape NVML" : "");
  }
  return fmt::format("kept the GPU ({}) busy for {}{:.3g}% of {:.1f} s, and {:.3g}% is required",
                     gpu.card, gpu.at_most > gpu.mean ? "at most " : "", 100 * gpu.at_most, seconds,
                     100 * required);
}

}  // namespace

std::vector<std::string> judge_watch(const WatchRequest& request, const WatchReport& report,
                                     Checklist& list, Json& document) {
  const std::string program = shell_word(request.command[0]);
  std::vector<std::string> findings;
  document.update({{"seconds", report.end.seconds}, {"status", "pass"}});
  // The first failure gives the status.
  const auto failed = [&](Item& item, const char* status, const std::string& reason) {
    if (findings.empty()) document.update({{"status", status}, {"reason", reason}});
    findings.push_back(fmt::format("{} {}", program, reason));
    item.fail({findings.back()}).type = status;
  };
  const auto open = [&](Item& item, const std::string& reason, const std::string& advice) {
    if (findings.empty()) document.update({{"status", "inconclusive"}, {"reason", reason}});
    item.cannot_judge({reason, advice});
  };

  Item& command = list.add("command", program);
  if (!report.end.hung) document["exit_code"] = report.end.code;
  if (report.end.succeeded()) {
    command.pass();
  } else if (report.end.hung) {
    failed(command, "hung", "hung, and was killed: " + report.hang);
  } else if (report.end.signal != 0) {
    failed(command, "crashed", report.end.describe());
  } else {
    failed(command, "fail", fmt::format("exited with {}", report.end.code));
  }

  const auto leftover = [&](const auto& process) -> Item& {
    return list.add("background process", fmt::format("{} ({})", process.name, process.id));
  };
  for (const Orphan& orphan : report.failed_orphans) {
    if (was_dismissed(orphan.end, report.end)) continue;
    Item& item = leftover(orphan);
    failed(item, orphan.end.signal != 0 ? "crashed" : "fail",
           fmt::format("left {} behind, which {}", item.name, orphan.end.describe()));
  }
  for (const Orphan& orphan : report.stopped) {
    leftover(orphan).waive(orphan.end.describe() + ", taken as its answer to SIGTERM");
  }
  for (const Task& task : report.servers) leftover(task).waive("an idle server, left running");
  for (const Task& task : report.killed) {
    Item& item = leftover(task);
    // A helper that nobody stopped looks the same as a save that is yet to come.
    if (report.spun) {
      failed(item, "hung", fmt::format("left {} behind, which hung: {}", item.name, report.hang));
    } else {
      open(item, "left behind, and killed, perhaps with work undone: " + report.hang,
           "have the command wait for its background processes, or stop them");
    }
  }

  if (report.gpu && request.min_gpu_util) {
    const GpuUse& gpu = *report.gpu;
    const double required = *request.min_gpu_util;
    document.update({{"gpu", gpu.card},
                     {"gpu_util", gpu.mean},
                     {"gpu_util_at_most", gpu.at_most},
                     {"gpu_util_guessed", false}});
    Item& item = list.add("gpu", "use");
    const auto suffices = [&](double share) { return share > 0 && share >= required; };
    if (suffices(gpu.mean)) {
      item.pass();
    } else if (!gpu.blind.empty()) {
      open(item, "not all of it could be measured: " + gpu.blind, "leave out --min-gpu-util");
    } else if (suffices(gpu.at_most)) {
      open(item,
           fmt::format("the GPU ({}) was busy for {:.3g}% of the time, but NVML lists only {:.3g}% "
                       "under the command's process ids",
                       gpu.card, 100 * gpu.at_most, 100 * gpu.mean),
           "run it alone on the GPU and without MPS, and give a container the host's process ids "
           "(docker run --pid=host)");
    } else {
      failed(item, "idle", gpu_complaint(gpu, required, report.end.seconds));
    }
  }
  add_problems(document, report.problems);
  if (report.end.hung || !report.killed.empty()) add_stacks(document, report.stacks);
  add_python_stacks(document, report.python);
  return findings;
}

}  // namespace lockstep
