#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace lockstep {

/// Told what is being worked on, and how far the work has come. `total` is 0 if it is unknown.
using Progress = std::function<void(std::string_view what, int64_t done, int64_t total)>;

}  // namespace lockstep
