#pragma once

#include "engine/backends/opencl/runtime.hpp"
#include "engine/core/device_features.hpp"

namespace lockstep::opencl {

/// Keeps each command's event while a trace is taken, and costs nothing otherwise.
class CommandLog {
 public:
  /// `enqueue` is given where to put its event, or null.
  template <class Enqueue>
  void issue(Activity::Kind kind, std::string_view name, size_t bytes, Enqueue enqueue) {
    if (!tracing_) return enqueue(nullptr);
    cl_event event = nullptr;
    const double issued = host_seconds();
    enqueue(&event);
    add(kind, name, issued, bytes, event);
  }

  void note_wait() {
    if (tracing_) add(Activity::Kind::wait, "wait", host_seconds(), 0, nullptr);
  }

  /// `work` must end by waiting for the device.
  std::vector<Activity> trace(const std::function<void()>& work);

 private:
  struct Command {
    Activity activity;
    Event event;  ///< A wait has none.
  };

  void add(Activity::Kind kind, std::string_view name, double issued, size_t bytes, cl_event event);

  bool tracing_ = false;
  std::vector<Command> commands_;
};

}  // namespace lockstep::opencl
