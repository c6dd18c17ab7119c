#include "engine/base/error.hpp"
#include "harness/cli/command.hpp"
#include "harness/run/watch_result.hpp"

namespace lockstep::cli {
namespace {

struct WatchCommand {
  std::vector<std::string> command;
  std::optional<double> stall;
  std::optional<double> max_silence;
  std::optional<double> min_gpu_util;

  void run(Console& console, Json& document, Checklist& list) const {
    require(!command.empty(), "give the command to watch, after --");
    document["arguments"] = command;
    const std::string program = shell_word(command[0]);
    const auto on_leftover = [&](const Task& task) {
      console.error(
          fmt::format("waiting for {} ({}), which {} left behind", task.name, task.id, program));
    };
    const WatchRequest request{
        command, {stall.value_or(Patience().stall), max_silence}, min_gpu_util, on_leftover};
    const WatchReport report = watch_command(request);
    const std::vector<std::string> findings = judge_watch(request, report, list, document);
    for (const std::string& waiver : waivers(list)) console.warning(waiver);
    if (list.verdict() == Verdict::pass) {
      // Standard output is the command's, and may be on its way to a file.
      return console.error(fmt::format("{} finished in {:.1f} s{}", program, report.end.seconds,
                                       report.gpu
                                           ? fmt::format(", with the GPU ({}) {:.0f}% busy",
                                                         report.gpu->card, 100 * report.gpu->mean)
                                           : ""));
    }
    Wording wording;
    if (!findings.empty()) wording = {"", findings[0], {findings.begin() + 1, findings.end()}};
    console.conclude(list, wording);
    print_devices(console, document);
    for (const std::string& line : describe(report.stacks)) console.line("      {}", line);
    for (const std::string& line : describe(report.python)) console.line("      {}", line);
    for (const Problem& problem : report.problems) {
      console.verdict("NOTE", problem.finding, {"try: " + problem.advice});
    }
  }
};

Action define_watch(Options& options) {
  auto command = std::make_shared<WatchCommand>();
  options.texts("CMD", command->command, "The program and its arguments, after --");
  options.real("--stall", command->stall, 0.1, 1e7,
               "Seconds without progress that make a hang (default: 60)");
  options.real("--max-silence", command->max_silence, 0.1, 1e9,
               "Seconds that the command may work without output (default: 20 stalls)");
  options.real("--min-gpu-util", command->min_gpu_util, 0, 1,
               "Fail unless its kernels run for this share of the time, from 0 to 1");
  return action_of(command);
}

const Register<Command> watch_entry(Command{
    "watch", "Guard any command against hangs and an idle GPU",
    "lockstep watch --stall 120 -- python train.py", define_watch});

}  // namespace
}  // namespace lockstep::cli
