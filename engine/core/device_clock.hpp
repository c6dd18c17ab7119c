#pragma once

#include <functional>

namespace lockstep {

/// What a backend also is if its device keeps time. The others are timed on the host.
class DeviceClock {
 public:
  virtual ~DeviceClock() = default;

  /// Waits for the work that `issue` issues, and returns how long the device took over it.
  virtual double seconds_of(const std::function<void()>& issue) = 0;
};

}  // namespace lockstep
