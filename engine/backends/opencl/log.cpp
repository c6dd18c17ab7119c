#include "engine/backends/opencl/log.hpp"

#include <algorithm>
#include <limits>

namespace lockstep::opencl {

void CommandLog::add(Activity::Kind kind, std::string_view name, double issued, size_t bytes,
                     cl_event event) {
  Command& command = commands_.emplace_back();
  command.activity = {kind, std::string(name), issued, issued, issued, bytes};
  if (event) command.event = {event, clReleaseEvent};
}

std::vector<Activity> CommandLog::trace(const std::function<void()>& work) {
  commands_.clear();
  tracing_ = true;
  try {
    work();
  } catch (...) {
    tracing_ = false;
    throw;
  }
  tracing_ = false;

  // A command is queued after it is issued, so the least delay best relates the two clocks.
  double offset = -std::numeric_limits<double>::infinity();
  for (const auto& [activity, event] : commands_) {
    if (!event) continue;
    offset = std::max(offset, activity.issued - seconds_at(event, CL_PROFILING_COMMAND_QUEUED));
  }
  std::vector<Activity> activities;
  for (auto& [activity, event] : commands_) {
    if (event) {
      activity.start = offset + seconds_at(event, CL_PROFILING_COMMAND_START);
      activity.end = offset + seconds_at(event, CL_PROFILING_COMMAND_END);
    }
    activities.push_back(std::move(activity));
  }
  commands_.clear();
  return activities;
}

}  // namespace lockstep::opencl
