#include "bisect/runner/launcher.hpp"

#include <fcntl.h>

#include <csignal>
#include <cstring>
#include <fstream>

#include "engine/base/error.hpp"
#include "engine/base/temporary_folder.hpp"
#include "engine/base/text.hpp"

namespace lockstep::bisect {
namespace {

/// A job that was preempted or cancelled is started again, but not for ever.
constexpr int most_attempts = 3;

std::string script_for(const Process& process, const fs::path& job) {
  std::string command = "env";
  for (const std::string& variable : process.environment) command += " " + shell_word(variable);
  for (const std::string& argument : process.arguments) command += " " + shell_word(argument);
  return fmt::format(R"sh(#!/bin/sh
job={}
# If the launcher starts several tasks, the first does the work.
mkdir "$job/started" 2>/dev/null || exit 0
cd {} || exit
start=$(date +%s%N)
timeout -s KILL {} {} </dev/null >"$job/out" 2>"$job/err" &
group=$!
trap 'kill -KILL -$group; exit 143' HUP INT TERM
wait $group 2>/dev/null
code=$?
end=$(date +%s%N)
kill -KILL -$group 2>/dev/null
echo "$code $((end - start)) ended" >"$job/status"
)sh",
                     shell_word(job.string()), shell_word(fs::absolute(process.folder).string()),
                     process.time_limit.value_or(0), command);
}

/// SIGKILL would leave the job in the queue, so the launcher gets SIGTERM first if we die.
Process launcher_for(const std::string& launcher, const Process& process, const fs::path& script) {
  return {.arguments = {"sh", "-c", "exec env " + launcher + R"( "$0")", script},
          .folder = process.folder,
          .environment = {"PWD=" + fs::absolute(process.folder).string()},
          .on_wait = process.on_wait,
          .grace = 20};
}

std::optional<Termination> read_status(const fs::path& file, const Process& process) {
  Termination termination;
  int64_t nanoseconds = 0;
  std::string ended;
  if (!(std::ifstream(file) >> termination.code >> nanoseconds >> ended)) return std::nullopt;
  termination.seconds = 1e-9 * double(std::max<int64_t>(nanoseconds, 1));
  if (termination.code == 128 + SIGKILL && process.time_limit &&
      termination.seconds >= *process.time_limit) {
    termination = {termination.code, true, *process.time_limit};
  }
  return termination;
}

}  // namespace

Termination launch(const std::string& launcher, const Process& process, const File& output,
                   const File& errors) {
  if (launcher.empty()) return run_process(process, output, errors);
  require(!process.measure_memory,
          "the metric 'memory' cannot be measured under a launcher; let the command report it, as "
          "`/usr/bin/time -f 'peak %M' COMMAND` does for 'regex:peak (\\d+)'");
  for (int attempt = 1;; ++attempt) {
    // Each attempt has its own, so that one which outlives us cannot answer for a later one.
    const TemporaryFolder job(fs::absolute(process.folder).string() + ".job-");
    // A network file system may be slow to show files that another machine has made.
    for (const char* file : {"out", "err", "status"}) File::create(job / file);
    const fs::path script = job / "run";
    File::create(script).write(script_for(process, job.path()));
    fs::permissions(script, fs::perms::owner_all);
    const File complaints = File::in_memory();
    const Termination launched =
        run_process(launcher_for(launcher, process, script), complaints, complaints);

    const std::optional<Termination> ended = read_status(job / "status", process);
    // A scheduler that stops a job may reach the command before the script.
    if (ended && (launched.succeeded() || ended->code != 128 + SIGTERM)) {
      output.write(File(job / "out", O_RDONLY).read());
      errors.write(File(job / "err", O_RDONLY).read());
      return *ended;
    }
    const bool started = fs::exists(job / "started");
    if (started && !launched.succeeded() && attempt < most_attempts) continue;
    fail("the launcher `{}` {}; the command {}, and the hunt can be resumed{}", launcher,
         failure_in(launched, complaints), started ? "did not finish" : "did not start",
         launched.succeeded() ? ". A launcher must wait for its job" : "");
  }
}

}  // namespace lockstep::bisect
