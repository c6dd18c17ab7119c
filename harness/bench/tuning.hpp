#pragma once

#include "engine/graph/executor.hpp"

namespace lockstep {

using Warn = std::function<void(const std::string&)>;

/// Places the executor's convolutions as the file says. A call that it lacks is added, with the
/// fastest kernel that repeats its bits and agrees with the backend's first choice. Throws
/// InputError for a file of another kind or backend.
void follow_plan(const std::string& file, Backend& backend, Executor& executor, const Warn& warn);

}  // namespace lockstep
