#pragma once

#include <string>

namespace lockstep {

std::string processor_name();

/// The threads that host kernels use: OMP_NUM_THREADS, or else every core that we may run on.
int thread_count();
void set_thread_count(int threads);

/// Sets the calling thread's count for as long as it lives.
class ThreadCount {
 public:
  explicit ThreadCount(int threads) { set_thread_count(threads); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount() { set_thread_count(usual_); }

 private:
  int usual_ = thread_count();
};

}  // namespace lockstep
