// Tells a slow process from a stuck one. docs/hangs.md gives the rules.
#pragma once

#include <chrono>
#include <optional>
#include <unordered_set>

#include "harness/doctor/procfs.hpp"

namespace lockstep {

struct Patience {
  double stall = 60;  ///< Seconds without any sign of progress.
  /// Seconds without output, however much its memory changes.
  std::optional<double> max_silence;

  double silence() const { return max_silence.value_or(20 * stall); }
};

class Watchdog {
 public:
  /// It watches what is below `root`.
  Watchdog(pid_t root, const Patience& patience);

  /// The owner has seen progress, such as output.
  void progress();
  /// To be called at least every `interval()`. Says why, once the processes count as hung.
  std::optional<std::string> look();
  std::chrono::milliseconds interval() const;
  /// Whether they have computed nothing new for a whole stall, and with a processor busy at that.
  bool stalled() const { return still_ >= stall_; }
  bool spins() const { return stalled() && cpu_spent_ > still_ / 2; }

 private:
  using Clock = std::chrono::steady_clock;

  bool is_new(uint64_t state) { return seen_.insert(state).second; }
  bool moves_through_a_file(pid_t pid);
  bool has_new_data(pid_t pid, bool busy, bool beats);
  bool has_woken(pid_t pid, const Task& thread);
  bool shows_work(const std::vector<Task>& tree, bool busy);

  pid_t root_;
  double stall_;
  double max_silence_;
  Clock::time_point last_look_ = Clock::now();
  /// Hashes of the states that were met. A state that comes again is no progress.
  std::unordered_set<uint64_t> seen_;
  double cpu_seconds_ = 0;
  int64_t bytes_written_ = 0;
  // Seconds since there was output, and since there was any sign of work.
  double silent_ = 0;
  double still_ = 0;
  // Since there was any sign of work.
  double cpu_spent_ = 0;
  int64_t processes_started_ = 0;
};

}  // namespace lockstep
