#include "harness/cli/doctor.hpp"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "engine/backends/backends.hpp"
#include "engine/base/error.hpp"
#include "harness/run/targets.hpp"

namespace lockstep::cli {
namespace {

void list_backends(const std::vector<Target>& targets, Console& console, Json& document,
                   std::vector<Problem>& problems) {
  for (const Target& target : targets) {
    Json entry{{"name", target.name}, {"available", target.backend != nullptr}};
    if (target.backend) {
      std::map<std::string, std::string> facts = target.backend->describe();
      document["environment"]["backends"][target.name] = facts;
      entry["device"] = facts["device"];
      entry["kernels"] = target.backend->kernels().size();
      console.line("{:<7} available: {}; {} kernel rows", target.name, facts["device"],
                   target.backend->kernels().size());
      facts.erase("device");
      for (const auto& [key, value] : facts) console.line("{:<7} {}: {}", "", key, value);
    } else {
      entry["reason"] = target.reason;
      console.line("{:<7} unavailable: {}", target.name, target.reason);
      // A machine may lack a GPU, but the cpu backend should run anywhere.
      if (target.name == "cpu") {
        problems.push_back({"no-cpu-backend", "cpu is unavailable: " + target.reason,
                            "install OpenBLAS's OpenMP or pthread build"});
      }
    }
    document["backends"].push_back(std::move(entry));
  }
}

void require_readable(pid_t pid) {
  const std::vector<Task> threads = threads_of(pid);
  require(!threads.empty(), "--pid {}: there is no such process", pid);
  require(threads[0].state != 'Z', "--pid {}: that process has ended", pid);
  if (!mappings_of(pid).empty()) return;
  fail<Unavailable>("--pid {}: its memory map cannot be read; run this as its user, or as root",
                    pid);
}

struct DoctorCommand {
  std::optional<int> pid;
  bool stacks = false;

  Exit run(Console& console, Json& document) const {
    document["backends"] = Json::array();
    document["problems"] = Json::array();
    require(pid || !stacks, "--stacks needs --pid");
    const pid_t patient = pid.value_or(getpid());
    document["pid"] = patient;
    require_readable(patient);

    std::vector<Problem> problems;
    const std::vector<Target> targets = pid ? std::vector<Target>() : open_targets(backend_names());
    list_backends(targets, console, document, problems);
    std::vector<std::string> unchecked;
    for (Problem& problem : find_problems(patient, &unchecked)) {
      problems.push_back(std::move(problem));
    }
    require_readable(patient);  // one that ended meanwhile would seem healthy
    document["unchecked"] = unchecked;

    report_problems(problems, "FAIL", console, document);
    for (const std::string& part : unchecked) console.verdict("NONE", "not checked: " + part);
    if (problems.empty() && unchecked.empty()) {
      console.verdict("PASS", "no problem with libraries, threads or settings");
    }
    if (stacks) report_stacks(stacks_of(patient), console, document);
    return !problems.empty() ? Exit::mismatch : unchecked.empty() ? Exit::good : Exit::no_verdict;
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

void report_problems(const std::vector<Problem>& problems, std::string_view label, Console& console,
                     Json& document) {
  for (const Problem& problem : problems) {
    console.verdict(label, problem.finding, {"try: " + problem.advice});
    document["problems"].push_back(
        {{"kind", problem.kind}, {"problem", problem.finding}, {"advice", problem.advice}});
  }
}

void report_stacks(const std::vector<ThreadStack>& stacks, Console& console, Json& document) {
  for (const std::string& line : describe(stacks)) console.line("      {}", line);
  document["threads"] = Json::array();
  for (const ThreadStack& stack : stacks) {
    Json entry{{"pid", stack.process},
               {"thread", stack.thread.id},
               {"name", stack.thread.name},
               {"activity", stack.activity},
               {"stack", stack.frames}};
    if (!stack.problem.empty()) entry["no_stack"] = stack.problem;
    document["threads"].push_back(std::move(entry));
  }
}

}  // namespace lockstep::cli
