#include <unistd.h>

#include "engine/backends/backends.hpp"
#include "engine/base/error.hpp"
#include "harness/cli/command.hpp"
#include "harness/doctor/report.hpp"
#include "harness/run/targets.hpp"

namespace lockstep::cli {
namespace {

BackendFacts show_backend(const Target& target, Console& console) {
  if (!target.backend) {
    console.line("{:<7} unavailable: {}", target.name, target.reason);
    return {target.name, target.reason};
  }
  BackendFacts backend{target.name, "", target.backend->describe(),
                       target.backend->kernels().size()};
  console.line("{:<7} available: {}; {} kernels", target.name, backend.facts["device"],
               backend.kernels);
  for (const auto& [key, value] : backend.facts) {
    if (key != "device") console.line("{:<7} {}: {}", "", key, value);
  }
  return backend;
}

struct DoctorCommand {
  std::optional<int> pid;
  bool stacks = false;

  void run(Console& console, Json& document, Checklist& list) const {
    require(pid || !stacks, "--stacks needs --pid");
    // They stay open, since their libraries are to be examined.
    const std::vector<Target> targets = pid ? std::vector<Target>() : open_targets(backend_names());
    std::vector<BackendFacts> backends;
    backends.reserve(targets.size());
    for (const Target& target : targets) backends.push_back(show_backend(target, console));
    const DoctorReport report =
        examine_process(pid.value_or(getpid()), backends, stacks, list, document);
    for (const Problem& problem : report.problems) {
      console.verdict("FAIL", problem.finding, {"try: " + problem.advice});
    }
    const size_t count = report.problems.size();
    const char* subjects = "with libraries, threads or settings";
    console.conclude(list,
                     {fmt::format("no problem {}", subjects),
                      fmt::format("{} problem{} {}", count, count == 1 ? "" : "s", subjects)});
    for (const std::string& line : describe(report.stacks)) console.line("      {}", line);
  }
};

Action define_doctor(Options& options) {
  auto command = std::make_shared<DoctorCommand>();
  options.number("--pid", command->pid, 1, "Examine this running process instead");
  options.flag("--stacks", command->stacks, "Also show where each of its threads is");
  return action_of(command);
}

const Register<Command> doctor_command(Command{
    "doctor", "List the backends, and find clashing libraries and harmful settings",
    "lockstep doctor --pid 4242", define_doctor});

}  // namespace
}  // namespace lockstep::cli
