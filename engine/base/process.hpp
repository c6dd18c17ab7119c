// A command and everything that it starts, none of which can outlive this process.
//
// Between us and the command stands a keeper: a small program that adopts orphans and holds one end
// of a socket. When our end closes, even through SIGKILL, it kills them all.
#pragma once

#include <sys/types.h>

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "engine/base/open_file.hpp"

namespace lockstep {

struct Process {
  std::vector<std::string> arguments;
  fs::path folder = ".";
  /// NAME=VALUE, on top of our own.
  std::vector<std::string> environment;
  std::optional<double> time_limit;
  /// Called several times a second while it runs.
  std::function<void()> on_wait;
  /// Seconds between SIGTERM and SIGKILL, for one that has work elsewhere to cancel.
  int grace = 0;
  /// Whether `run_process` finds its peak memory, which takes a little of the processor's time.
  bool measure_memory = false;
};

struct Termination {
  int code = 0;  ///< As a shell gives it: 128 + N for signal N.
  bool hung = false;
  double seconds = 0;
  int signal = 0;  ///< The one that it died of itself, as against a program that it ran.
  /// Resident bytes of its largest process, or with `measure_memory` of all together.
  int64_t peak_memory = 0;
  bool memory_measured = false;

  bool succeeded() const { return code == 0 && !hung; }
  /// Such as "exited with 2".
  std::string describe() const;
};

/// "SIGSEGV"
std::string signal_name(int signal);

/// How it ended, and the last line that it wrote to `errors`.
std::string failure_in(const Termination& termination, const File& errors);

/// What a child shares with us.
struct Wiring {
  /// Its input, output and errors. With -1 it has ours.
  std::array<int, 3> streams{-1, -1, -1};
  /// More descriptors, which keep their numbers.
  std::vector<int> kept;
  /// It does not get our process group, our terminal, or the variables that would point git at the
  /// repository that we were started in.
  bool isolated = false;
};

/// A process that outlived the command, and then did not exit with 0.
struct Orphan {
  pid_t id = 0;
  std::string name;
  Termination end;  ///< Its seconds count from the command's start.
};

class Child {
 public:
  /// Throws InputError if it cannot start.
  Child(const Process& process, const Wiring& wiring);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  /// Kills what is left, and waits until it is gone.
  ~Child();

  pid_t pid() const { return pid_; }
  /// The command and all that it has started lie below this process.
  pid_t keeper() const { return keeper_; }
  /// Becomes readable when `update` has news.
  int descriptor() const { return lifeline_->descriptor(); }

  /// Brings the three below up to date, without waiting.
  void update();
  const std::optional<Termination>& termination() const { return termination_; }
  const std::vector<Orphan>& failed_orphans() const { return failed_orphans_; }
  bool all_ended() const { return all_ended_; }

  /// Until the command ends, or until its time is up and it counts as hung.
  Termination wait(const std::optional<double>& time_limit, const std::function<void()>& on_wait);

 private:
  void end();

  Descriptor lifeline_;
  pid_t keeper_ = 0;
  pid_t pid_ = 0;
  std::optional<Termination> termination_;
  std::vector<Orphan> failed_orphans_;
  bool all_ended_ = false;
};

/// Runs it isolated and with no input. All that it started is killed when it ends or its time is
/// up. Throws InputError if it cannot start.
Termination run_process(const Process& process, const File& output, const File& errors);

}  // namespace lockstep
