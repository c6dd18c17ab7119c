#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstdint>

namespace lockstep {

/// The most memory that the descendants of a process were seen to hold together. A page that
/// several of them share counts once.
class PeakMemory {
 public:
  explicit PeakMemory(pid_t ancestor) : ancestor_(ancestor) {}

  /// Looks now, unless that would spend more than a twentieth of the time on looking.
  void sample();
  int64_t bytes() const { return peak_; }

 private:
  pid_t ancestor_;
  int64_t peak_ = 0;
  std::chrono::steady_clock::time_point next_;
};

}  // namespace lockstep
