#include "engine/oracle/threads.hpp"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "engine/core/machine.hpp"

namespace lockstep {

void parallel_ranges(int64_t items, double nanoseconds,
                     const std::function<void(int64_t, int64_t)>& work) {
  constexpr double worth_a_thread = 400e3;  // ten times what it takes to start one
  const double useful = std::min(double(items), double(items) * nanoseconds / worth_a_thread);
  if (useful < 2 || thread_count() < 2) return work(0, items);

  const auto threads = int64_t(std::min<double>(useful, thread_count()));
  // Several ranges each, since a thread may share its core.
  const int64_t ranges = std::min(items, 8 * threads);
  std::vector<std::exception_ptr> failures(ranges);
  std::atomic<int64_t> next = 0;
  const auto take_ranges = [&] {
    const ThreadCount alone(1);
    for (int64_t range = next++; range < ranges; range = next++) {
      try {
        work(items * range / ranges, items * (range + 1) / ranges);
      } catch (...) {
        failures[range] = std::current_exception();
      }
    }
  };
  {
    std::vector<std::jthread> helpers(threads - 1);
    for (std::jthread& helper : helpers) helper = std::jthread(take_ranges);
    take_ranges();
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace lockstep
