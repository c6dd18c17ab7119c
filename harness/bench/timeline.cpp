#include "harness/bench/timeline.hpp"

#include <algorithm>
#include <limits>

namespace lockstep {
namespace {

/// Something begins or ends.
struct Edge {
  double time;
  int kernels;
  int copies;
  int queued = 0;  ///< Kernels that the host has issued and the device has not begun.
};

IdleCause cause_in(const HostSpan* span, const Edge& now, const std::vector<bool>& on_host) {
  const bool in_call = span && span->node >= 0;
  if (in_call && on_host[span->node]) return IdleCause::host_fallback;
  if (now.copies > 0) return IdleCause::copies;
  // A device with work in its queue does not wait for the host, whatever that is doing.
  if (now.queued > 0 || !span || span->kind == HostSpan::Kind::call) return IdleCause::launches;
  return span->kind == HostSpan::Kind::send ? IdleCause::copies : IdleCause::data;
}

}  // namespace

const HostSpan* Timeline::span_at(double time) const {
  const auto next = std::ranges::upper_bound(host, time, {}, &HostSpan::start);
  return next != host.begin() && time <= std::prev(next)->end ? &*std::prev(next) : nullptr;
}

double busy_seconds(const std::vector<Activity>& activities) {
  std::vector<std::pair<double, double>> intervals;
  for (const Activity& activity : activities) {
    if (activity.kind == Activity::Kind::kernel) {
      intervals.emplace_back(activity.start, activity.end);
    }
  }
  std::ranges::sort(intervals);
  double busy = 0;
  double covered = -std::numeric_limits<double>::infinity();
  for (const auto& [start, end] : intervals) {
    busy += std::max(0.0, end - std::max(start, covered));
    covered = std::max(covered, end);
  }
  return busy;
}

std::array<double, 4> idle_seconds(const Timeline& timeline, const std::vector<bool>& on_host) {
  std::vector<Edge> edges{{timeline.end, 0, 0}};
  for (const HostSpan& span : timeline.host) {
    edges.insert(edges.end(), {{span.start, 0, 0}, {span.end, 0, 0}});
  }
  for (const Activity& activity : timeline.device) {
    if (activity.kind == Activity::Kind::kernel) {
      edges.insert(edges.end(),
                   {{activity.issued, 0, 0, 1}, {activity.start, 1, 0, -1}, {activity.end, -1, 0}});
    } else if (activity.kind != Activity::Kind::wait) {
      // A copy out stalls the host until its call ends, and so starves the device.
      const HostSpan* call = timeline.span_at(activity.issued);
      const bool stalls = activity.kind == Activity::Kind::copy_out && call;
      const double end = stalls ? std::max(activity.end, call->end) : activity.end;
      edges.insert(edges.end(), {{activity.start, 0, 1}, {end, 0, -1}});
    }
  }
  std::ranges::sort(edges, {}, &Edge::time);

  std::array<double, 4> idle{};
  Edge now{timeline.start, 0, 0};
  for (const Edge& edge : edges) {
    const double time = std::clamp(edge.time, timeline.start, timeline.end);
    if (now.kernels == 0) {
      const HostSpan* span = timeline.span_at((now.time + time) / 2);
      idle[size_t(cause_in(span, now, on_host))] += time - now.time;
    }
    now = {time, now.kernels + edge.kernels, now.copies + edge.copies, now.queued + edge.queued};
  }
  return idle;
}

}  // namespace lockstep
