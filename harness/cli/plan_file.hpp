#pragma once

#include "harness/bench/tuning.hpp"
#include "harness/cli/console.hpp"

namespace lockstep::cli {

constexpr const char* plan_help =
    "Run each convolution on the kernel that this file names; time and add any that it lacks";

inline void follow_plan(const std::string& file, Backend& backend, Executor& executor,
                        Console& console) {
  lockstep::follow_plan(file, backend, executor, [&](const auto& text) { console.warning(text); });
}

}  // namespace lockstep::cli
