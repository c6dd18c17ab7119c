#pragma once

#include <string>

namespace lockstep {

std::string processor_name();

/// The threads that host kernels use: OMP_NUM_THREADS, or else every core that we may run on.
int thread_count();
void set_thread_count(int threads);

}  // namespace lockstep
