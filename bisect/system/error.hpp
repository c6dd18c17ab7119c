#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace lockstep::bisect {

/// Bad usage, or a file or repository that cannot be used. The message names the cause.
struct Error : std::runtime_error {
  template <class... Args>
  explicit Error(fmt::format_string<Args...> message, Args&&... args)
      : std::runtime_error(fmt::format(message, std::forward<Args>(args)...)) {}
};

}  // namespace lockstep::bisect
