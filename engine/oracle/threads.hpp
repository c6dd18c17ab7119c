// The oracle's threads. They are not the cpu backend's, so work that those lose is not lost twice.
#pragma once

#include <cstdint>
#include <functional>

namespace lockstep {

/// Calls work(begin, end) for ranges that cover [0, items), on up to thread_count() threads.
/// `nanoseconds` is a guess at one item's time. Within a thread's work that count is 1.
/// If several ranges throw, the first one's exception is passed on.
void parallel_ranges(int64_t items, double nanoseconds,
                     const std::function<void(int64_t, int64_t)>& work);

/// The same, with a call of work(item) for each.
template <class Work>
void parallel_for(int64_t items, double nanoseconds, Work work) {
  parallel_ranges(items, nanoseconds, [&work](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) work(item);
  });
}

}  // namespace lockstep
