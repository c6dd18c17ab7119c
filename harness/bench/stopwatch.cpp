#include "harness/bench/stopwatch.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <filesystem>
#include <fstream>

#include "engine/core/device_features.hpp"

namespace lockstep {
namespace {

double now_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return double(time.tv_sec) + 1e-9 * double(time.tv_nsec);
}

/// How long our threads have been ready to run with no core to run on. 0 if Linux does not say.
double seconds_in_queue() {
  double total = 0;
  std::error_code no_proc;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", no_proc)) {
    double running = 0;
    double waiting = 0;
    if (std::ifstream(task.path() / "schedstat") >> running >> waiting) total += 1e-9 * waiting;
  }
  return total;
}

long times_blocked() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

Lap time_on_host(const std::function<void()>& work) {
  const double queued = seconds_in_queue();
  const long blocked = times_blocked();
  const double start = now_on(CLOCK_MONOTONIC);
  const double computed = now_on(CLOCK_THREAD_CPUTIME_ID);
  work();
  const double computing = now_on(CLOCK_THREAD_CPUTIME_ID) - computed;
  const double seconds = now_on(CLOCK_MONOTONIC) - start;
  // A thread that never gave up its core lost the rest to other programs or to a hypervisor.
  if (times_blocked() == blocked) return {seconds, computing};
  // Waits that overlap are taken off twice, but the work cannot take less than this thread's part.
  return {seconds, std::max(computing, seconds - (seconds_in_queue() - queued))};
}

}  // namespace

Lap time_on(Backend& backend, const std::function<void()>& issue) {
  backend.synchronize();
  if (auto* clock = dynamic_cast<DeviceClock*>(&backend)) {
    const double seconds = clock->seconds_of(issue);
    return {seconds, seconds};
  }
  return time_on_host([&] {
    issue();
    backend.synchronize();
  });
}

double lower_quartile(std::vector<double> seconds) {
  const auto quartile = seconds.begin() + std::ssize(seconds) / 4;
  std::ranges::nth_element(seconds, quartile);
  return *quartile;
}

double calibration_seconds() {
  // Dense arithmetic, like the kernels', since a neighbour on the same core slows that most.
  constexpr size_t size = 2048;
  static std::array<float, size> values{};
  const auto loop = [] {
    for (int pass = 0; pass < 2000; ++pass) {
      for (float& value : values) value = value * 0.5F + 1;
      asm volatile("" : : "r"(values.data()) : "memory");  // keeps every pass
    }
  };
  std::vector<double> laps(8);
  for (double& lap : laps) lap = time_on_host(loop).steady;
  return lower_quartile(laps);
}

std::string duration_text(double seconds) {
  if (seconds < 1e-6) return fmt::format("{:.2f} ns", 1e9 * seconds);
  if (seconds < 1e-3) return fmt::format("{:.2f} us", 1e6 * seconds);
  return seconds < 1 ? fmt::format("{:.2f} ms", 1e3 * seconds) : fmt::format("{:.2f} s", seconds);
}

}  // namespace lockstep
