// A command and everything that it starts, none of which can outlive this process.
//
// Between us and the command stands a keeper: another copy of this program, which adopts orphans
// and holds one end of a socket. When our end closes, even through SIGKILL, it kills them all.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>

#include "engine/base/open_file.hpp"
#include "harness/doctor/procfs.hpp"

namespace lockstep {

using Descriptor = std::unique_ptr<File>;

/// Two connected sockets, which child processes do not inherit.
std::pair<Descriptor, Descriptor> socket_pair();
/// The end to read, and the end to write.
std::pair<Descriptor, Descriptor> open_pipe();

/// main() calls this first. In a keeper it does not return.
void adopt_command_line(std::span<char*> words);
/// The words that start this program again. Empty unless `adopt_command_line` was called.
const std::vector<std::string>& own_program();

struct Spawn {
  std::vector<std::string> arguments;
  /// Variables that it gets unless we have them ourselves.
  std::map<std::string, std::string> defaults;
  /// Its descriptors, each with the one of ours that it is a copy of.
  std::map<int, int> descriptors;
};

class Child {
 public:
  /// It stays in our process group, so it may use the terminal. Throws InputError if it cannot
  /// start.
  explicit Child(const Spawn& spawn);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  /// Kills what is left, and waits until it is gone.
  ~Child();

  pid_t pid() const { return pid_; }
  pid_t keeper() const { return keeper_; }
  /// Becomes readable when the command ends.
  int descriptor() const { return lifeline_->descriptor(); }
  /// What waitpid() gave, once the command has ended.
  std::optional<int> status();
  /// The command and its descendants, as far as they are alive.
  std::vector<Task> processes() const;

 private:
  void end();

  Descriptor lifeline_;
  pid_t keeper_ = 0;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

/// "SIGSEGV"
std::string signal_name(int signal);
/// "exited with 2" or "died of SIGSEGV"
std::string describe_status(int status);

}  // namespace lockstep
