#pragma once

#include "harness/doctor/problems.hpp"

namespace lockstep {

/// Looks for threads whose processor is set to treat denormals as zero. In another process this
/// stops each thread for a moment. In our own it reads the calling thread, which loads libraries.
Examination examine_flushing(pid_t pid);

}  // namespace lockstep
