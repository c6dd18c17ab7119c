// NVIDIA's management library comes with the driver, so it is loaded at run time.
#pragma once

#include <chrono>
#include <optional>
#include <set>

#include "harness/doctor/procfs.hpp"

namespace lockstep {

/// The newest CUDA that the installed driver supports, such as 12040 for 12.4.
std::optional<int> driver_cuda_version();

struct GpuUse {
  /// The share of the time, from 0 to 1, in which a kernel of the processes ran on their busiest
  /// GPU.
  double mean = 0;
  /// The driver gave the process ids of a container's host, so newcomers were taken to be ours.
  bool guessed = false;
  /// Why some GPU or some time was not measured, if so. `mean` is then a lower bound.
  std::string blind;
};

/// Follows some processes' use of every GPU.
class GpuMeter {
 public:
  /// Drivers average over up to a second, so asking more often would find gaps.
  static constexpr std::chrono::seconds period{1};

  /// Throws Unavailable, with the reason, if nothing can be measured here.
  GpuMeter();

  /// These count from now on, even after they have ended.
  void follow(const std::vector<Task>& processes);
  /// Accounts for the time since the last sample.
  void sample();
  bool due() const { return Clock::now() - last_sample_ >= period; }
  GpuUse use() const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Device {
    void* handle = nullptr;
    unsigned long long newest = 0;  ///< The time stamp of the last sample seen.
    double ours = 0;                ///< Busy seconds.
    double newcomers = 0;
  };

  /// Each process's share of the time since the last call.
  static std::map<pid_t, double> shares(Device& device);
  std::map<pid_t, double> shares_or_note_why_not(Device& device);

  std::vector<Device> devices_;
  std::set<pid_t> ours_;
  std::set<pid_t> strangers_;
  bool loaded_cuda_ = false;
  std::string blind_;
  Clock::time_point last_sample_ = Clock::now();
  double seconds_ = 0;
};

}  // namespace lockstep
