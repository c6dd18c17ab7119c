#include "harness/run/watch.hpp"

#include <sys/wait.h>

#include <nlohmann/json.hpp>

#include "engine/base/error.hpp"
#include "harness/cli/doctor.hpp"
#include "harness/run/child.hpp"

namespace lockstep::cli {
namespace {

struct WatchCommand {
  std::vector<std::string> command;
  std::optional<double> stall;
  std::optional<double> max_silence;
  std::optional<double> min_gpu_util;

  /// Empty if the GPU was busy enough, or was not watched.
  std::string gpu_complaint(const WatchReport& report) const {
    if (!report.gpu || !min_gpu_util) return "";
    if (report.gpu->mean == 0) {
      return fmt::format("never touched the GPU in {:.1f} s{}", report.seconds,
                         report.seconds < 2 ? ", though so short a run can escape NVML" : "");
    }
    if (report.gpu->mean >= *min_gpu_util) return "";
    return fmt::format("kept the GPU busy for {:.3g}% of {:.1f} s, and {:.3g}% is required",
                       100 * report.gpu->mean, report.seconds, 100 * *min_gpu_util);
  }

  Exit run(Console& console, Json& document) const {
    require(!command.empty(), "give the command to watch, after --");
    document["arguments"] = command;
    document["problems"] = Json::array();
    const WatchReport report = watch_command(
        command, {stall.value_or(Patience().stall), max_silence}, min_gpu_util.has_value());
    document["seconds"] = report.seconds;
    if (report.gpu) {
      document.update({{"gpu_util", report.gpu->mean}, {"gpu_util_guessed", report.gpu->guessed}});
    }
    if (report.gpu && report.gpu->guessed) {
      console.warning(
          "NVML gives process ids from outside this container, so every process that came to the "
          "GPU during the run was counted");
    }
    for (const Task& task : report.left_behind) {
      console.warning(fmt::format("killed {} ({}), which it left behind", task.name, task.id));
    }

    const auto failed = [&](const char* status, const std::string& reason) {
      document["status"] = status;
      document["reason"] = reason;
      console.verdict("FAIL", fmt::format("{} {}", shell_word(command[0]), reason));
      return Exit::mismatch;
    };
    if (!report.hang.empty()) {
      failed("hung", "hung, and was killed: " + report.hang);
      report_stacks(report.stacks, console, document);
      report_problems(report.problems, "NOTE", console, document);
      return Exit::mismatch;
    }
    const bool signalled = WIFSIGNALED(report.status);
    document["exit_code"] = signalled ? 128 + WTERMSIG(report.status) : WEXITSTATUS(report.status);
    if (report.status != 0) {
      return failed(signalled ? "crashed" : "fail", describe_status(report.status));
    }
    if (const std::string idle = gpu_complaint(report); report.gpu && !idle.empty()) {
      if (report.gpu->blind.empty()) return failed("idle", idle);
      fail<Unavailable>("{} finished, but not all its use of GPUs could be measured: {}",
                        shell_word(command[0]), report.gpu->blind);
    }
    document["status"] = "pass";
    // Standard output is the command's, and may be on its way to a file.
    console.error(fmt::format(
        "{} finished in {:.1f} s{}", shell_word(command[0]), report.seconds,
        report.gpu ? fmt::format(", with the GPU {:.0f}% busy", 100 * report.gpu->mean) : ""));
    return Exit::good;
  }
};

Action define_watch(Options& options) {
  auto command = std::make_shared<WatchCommand>();
  options.texts("CMD", command->command, "The program and its arguments, after --");
  options.real("--stall", command->stall, 0.1, 1e7,
               "Seconds without progress that make a hang (default: 60)");
  options.real("--max-silence", command->max_silence, 0.1, 1e9,
               "Seconds that it may compute without output (default: 20 stalls)");
  options.real("--min-gpu-util", command->min_gpu_util, 0, 1,
               "Fail unless its kernels run for this share of the time, from 0 to 1");
  return action_of(command);
}

const Register<Command> watch_command(Command{
    "watch", "Guard any command against hangs and an idle GPU",
    "lockstep watch --stall 120 -- python train.py", define_watch});

}  // namespace
}  // namespace lockstep::cli
