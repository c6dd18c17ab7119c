#pragma once

#include "harness/doctor/modules.hpp"
#include "harness/doctor/problems.hpp"

namespace lockstep {

/// The code that the process has loaded.
std::vector<Module> libraries_of(pid_t pid);

/// Looks for two copies of one library, rival BLAS or OpenMP runtimes, an OpenBLAS that has chosen
/// kernels for an older processor, and a CUDA runtime that the driver cannot serve.
Examination examine_libraries(pid_t pid);

}  // namespace lockstep
