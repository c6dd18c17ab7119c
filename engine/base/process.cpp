#include "engine/base/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <future>

#include "engine/base/error.hpp"
#include "engine/base/text.hpp"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

std::vector<std::string> environment_with(std::vector<std::string> variables) {
  // git sets these for its hooks and aliases.
  std::vector<std::string> dropped{"GIT_DIR=",    "GIT_WORK_TREE=",  "GIT_INDEX_FILE=",
                                   "GIT_PREFIX=", "GIT_COMMON_DIR=", "GIT_OBJECT_DIRECTORY="};
  for (const std::string& own : variables) dropped.push_back(own.substr(0, own.find('=') + 1));
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const auto names_it = [&](const std::string& name) { return variable.starts_with(name); };
    if (std::ranges::none_of(dropped, names_it)) variables.emplace_back(variable);
  }
  return variables;
}

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

/// Group 0 is a new one. fork() would not be safe in a program that has started BLAS or OpenCL.
pid_t spawn(const Process& process, const std::array<int, 3>& streams, pid_t group) {
  std::vector<std::string> arguments = process.arguments;
  std::vector<std::string> environment = environment_with(process.environment);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < 3; ++i) posix_spawn_file_actions_adddup2(&actions, streams[i], i);
  posix_spawn_file_actions_addchdir_np(&actions, process.folder.c_str());

  // With these blocked, a prompt on the terminal fails instead of stopping the process for ever.
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGTTIN);
  sigaddset(&blocked, SIGTTOU);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setpgroup(&attributes, group);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);

  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0].c_str(), &actions, &attributes,
                                 pointers_to(arguments).data(), pointers_to(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    fail("cannot start {} in {}: {}", arguments[0], process.folder.string(), std::strerror(error));
  }
  return child;
}

/// The exit code, or -1 if the system did not keep it.
int wait_for(pid_t child) {
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) return -1;
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

/// Its leader is a shell that waits on a pipe from us, and kills the group when that closes.
class ProcessGroup {
 public:
  explicit ProcessGroup(const File& null) {
    std::array ends{-1, -1};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail("pipe: {}", std::strerror(errno));
    const File reader(ends[0], "a pipe");
    writer_.emplace(ends[1], "a pipe");
    leader_ = spawn({{"sh", "-c", "trap '' HUP INT TERM; read _; kill -KILL 0"}, "/"},
                    {reader.descriptor(), null.descriptor(), null.descriptor()}, 0);
  }
  ProcessGroup(const ProcessGroup&) = delete;
  ProcessGroup& operator=(const ProcessGroup&) = delete;
  ~ProcessGroup() {
    kill(-leader_, SIGKILL);
    wait_for(leader_);
  }

  pid_t id() const { return leader_; }

 private:
  std::optional<File> writer_;
  pid_t leader_ = 0;
};

}  // namespace

std::string Termination::describe() const {
  if (hung) return fmt::format("hung, and was killed after {:.1f} s", seconds);
  const char* signal = code > 128 ? sigabbrev_np(code - 128) : nullptr;
  if (signal != nullptr) return fmt::format("died of SIG{}", signal);
  return fmt::format("exited with {}", code);
}

std::string failure_in(const Termination& termination, const File& errors) {
  const std::string complaint = last_line(errors.read(4096));
  return termination.describe() + (complaint.empty() ? "" : ": " + complaint);
}

Termination run_process(const Process& process, const File& output, const File& errors) {
  const File null("/dev/null", O_RDWR);
  // A thread does the waiting, so that the time is exact. It is joined after the group is killed.
  std::future<Termination> ending;
  const ProcessGroup group(null);
  const Clock::time_point start = Clock::now();
  const auto elapsed = [start] { return Seconds(Clock::now() - start).count(); };
  const pid_t child =
      spawn(process, {null.descriptor(), output.descriptor(), errors.descriptor()}, group.id());
  ending = std::async(std::launch::async, [=] {
    const int code = wait_for(child);
    return Termination{code, false, elapsed()};
  });

  while (ending.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
    if (process.time_limit && elapsed() > *process.time_limit) {
      // It may have moved to a group of its own, as timeout(1) does.
      kill(-child, SIGKILL);
      kill(child, SIGKILL);
      return {128 + SIGKILL, true, *process.time_limit};
    }
    if (process.on_wait) process.on_wait();
  }
  const Termination termination = ending.get();
  if (termination.code < 0) fail("exit codes are lost, since SIGCHLD is being ignored");
  return termination;
}

}  // namespace lockstep
