#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace lockstep {

/// Bad usage or unreadable input. The message names the file, the place and the cause.
struct InputError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Nothing is wrong, but the work cannot run here: a backend is absent or has no kernel for it.
struct Unavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A backend or one of its libraries failed while running.
struct BackendError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class Error = InputError, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void require(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) fail(message, std::forward<Args>(args)...);
}

}  // namespace lockstep
