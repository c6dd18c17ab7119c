#include "harness/run/child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <sstream>

#include "engine/base/error.hpp"

namespace lockstep {
namespace {

constexpr std::string_view keeper_flag = "--as-keeper";

std::vector<std::string>& program_words() {
  static std::vector<std::string> words;
  return words;
}

std::pair<Descriptor, Descriptor> owned(const std::array<int, 2>& ends, const char* kind) {
  return {std::make_unique<File>(ends[0], kind), std::make_unique<File>(ends[1], kind)};
}

std::vector<char*> null_terminated(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

void tell(int lifeline, int number) { send(lifeline, &number, sizeof number, MSG_NOSIGNAL); }

/// The command's process id, or minus the reason why it did not start. A keeper has no threads and
/// has loaded no backend, so it may fork.
pid_t start(char** command, const sigset_t& signal_mask) {
  auto [reader, writer] = open_pipe();
  const pid_t child = fork();
  if (child < 0) return -errno;
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // in case the keeper itself is killed
    sigprocmask(SIG_SETMASK, &signal_mask, nullptr);
    execvp(command[0], command);
    const int error = errno;
    _exit(write(writer->descriptor(), &error, sizeof error) < 0 ? 126 : 127);
  }
  writer.reset();
  int error = 0;
  return read(reader->descriptor(), &error, sizeof error) > 0 ? -error : child;
}

void kill_descendants() {
  // One that is born during a round is adopted when its parent dies, and found in the next.
  for (bool any = true; any;) {
    any = false;
    for (const Task& task : process_tree(getpid())) {
      if (task.id != getpid() && kill(task.id, SIGKILL) == 0 && task.parent == getpid()) {
        any = true;
        waitpid(task.id, nullptr, 0);
      }
    }
  }
}

/// `moves` holds pairs of descriptors: the one that the command gets, and the one that it copies.
void move_descriptors(const char* moves) {
  std::istringstream pairs(moves);
  for (int copy = 0, original = 0; pairs >> copy >> original;) {
    dup2(original, copy);
    if (original != copy && original > STDERR_FILENO) fcntl(original, F_SETFD, FD_CLOEXEC);
  }
}

[[noreturn]] void keep(int lifeline, char** command) {
  fcntl(lifeline, F_SETFD, FD_CLOEXEC);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  // A kill by name or by group, which is meant for the program, must leave us to clean up.
  prctl(PR_SET_NAME, "keeper");
  sigset_t signals;
  sigset_t inherited;
  sigfillset(&signals);
  sigprocmask(SIG_SETMASK, &signals, &inherited);
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t child = start(command, inherited);
  setpgid(0, 0);
  dup2(lifeline, 0);
  closefrom(1);
  tell(0, child);

  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  std::array<pollfd, 2> events{{{0, POLLIN}, {signalfd(-1, &signals, SFD_NONBLOCK), POLLIN}}};
  while (events[0].revents == 0) {
    for (signalfd_siginfo unused{}; read(events[1].fd, &unused, sizeof unused) > 0;) continue;
    for (int status = 0, ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == child) tell(0, status);
    }
    poll(events.data(), events.size(), -1);
  }
  kill_descendants();
  _exit(0);
}

}  // namespace

std::pair<Descriptor, Descriptor> socket_pair() {
  std::array ends{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  return owned(ends, "a socket");
}

std::pair<Descriptor, Descriptor> open_pipe() {
  std::array ends{-1, -1};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) ends = {-1, -1};
  return owned(ends, "a pipe");
}

void adopt_command_line(std::span<char*> words) {
  if (words.size() > 4 && words[1] == keeper_flag) {
    move_descriptors(words[3]);
    keep(std::stoi(words[2]), &words[4]);
  }
  // Where the dynamic loader was run by hand, as in a bundle, its own arguments come before ours.
  std::vector<std::string>& program = program_words();
  program = arguments_of(getpid());
  if (program.size() < words.size()) return program.clear();
  program.resize(program.size() - words.size() + 1);
  program[0] = std::filesystem::read_symlink("/proc/self/exe");
}

const std::vector<std::string>& own_program() { return program_words(); }

Child::Child(const Spawn& spawn) {
  if (own_program().empty()) fail<Unavailable>("this program cannot start a copy of itself");
  auto [ours, theirs] = socket_pair();
  lifeline_ = std::move(ours);
  std::vector<std::string> words = own_program();
  // The keeper moves them once it runs. Until then nobody reads the command's pipes, so a loader
  // that had much to say there, as with LD_DEBUG, would wait for ever.
  std::string moves;
  for (const auto& [copy, original] : spawn.descriptors) {
    moves += fmt::format("{} {} ", copy, original);
  }
  words.insert(words.end(),
               {std::string(keeper_flag), std::to_string(theirs->descriptor()), moves});
  words.insert(words.end(), spawn.arguments.begin(), spawn.arguments.end());
  std::vector<std::string> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
  for (const auto& [name, value] : spawn.defaults) {
    if (!std::getenv(name.c_str())) environment.push_back(fmt::format("{}={}", name, value));
  }

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, theirs->descriptor(), theirs->descriptor());
  for (const auto& [copy, original] : spawn.descriptors) {
    posix_spawn_file_actions_adddup2(&actions, original, original);
  }
  const int error = posix_spawn(&keeper_, words[0].c_str(), &actions, nullptr,
                                null_terminated(words).data(), null_terminated(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail<Unavailable>("cannot start {}: {}", words[0], std::strerror(error));
  theirs.reset();

  if (TEMP_FAILURE_RETRY(recv(descriptor(), &pid_, sizeof pid_, MSG_WAITALL)) <= 0) pid_ = -ECHILD;
  if (pid_ > 0) return;
  end();
  fail("cannot start {}: {}", spawn.arguments[0], std::strerror(-pid_));
}

Child::~Child() { end(); }

void Child::end() {
  shutdown(descriptor(), SHUT_WR);
  // A process that is stuck in a driver cannot be killed. Its keeper then waits without us.
  pollfd closed{descriptor(), 0};
  if (TEMP_FAILURE_RETRY(poll(&closed, 1, 30'000)) > 0) {
    TEMP_FAILURE_RETRY(waitpid(keeper_, nullptr, 0));
  }
}

std::optional<int> Child::status() {
  if (status_) return status_;
  int status = SIGKILL;  // what the command gets if its keeper is gone
  if (recv(descriptor(), &status, sizeof status, MSG_DONTWAIT) >= 0) status_ = status;
  return status_;
}

std::vector<Task> Child::processes() const {
  std::vector<Task> tree = process_tree(keeper_);
  std::erase_if(tree, [&](const Task& task) {
    // A process whose first thread has ended looks dead, though the others run.
    return task.id == keeper_ || (task.state == 'Z' && threads_of(task.id).size() <= 1);
  });
  return tree;
}

std::string signal_name(int signal) {
  const char* name = sigabbrev_np(signal);
  return name ? fmt::format("SIG{}", name) : fmt::format("signal {}", signal);
}

std::string describe_status(int status) {
  return WIFSIGNALED(status) ? "died of " + signal_name(WTERMSIG(status))
                             : fmt::format("exited with {}", WEXITSTATUS(status));
}

}  // namespace lockstep
