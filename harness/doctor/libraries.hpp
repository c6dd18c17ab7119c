#pragma once

#include "harness/doctor/modules.hpp"
#include "harness/doctor/problems.hpp"

namespace lockstep {

/// The code that the process has loaded, with the symbols that the functions below ask about.
std::vector<Module> libraries_of(pid_t pid);

/// Two copies of one library, and rival BLAS or OpenMP runtimes.
void find_clashes(const std::vector<Module>& libraries, std::vector<Problem>& problems);
/// An OpenBLAS that has chosen kernels for an older processor than this one.
void find_slow_blas(pid_t pid, const std::vector<Module>& libraries, std::vector<Problem>& problems,
                    std::vector<std::string>& unchecked);
/// A CUDA runtime that the installed driver cannot serve.
void find_old_driver(const std::vector<Module>& libraries, std::vector<Problem>& problems);

}  // namespace lockstep
