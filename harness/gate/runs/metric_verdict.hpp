#pragma once

#include "harness/gate/record.hpp"
#include "harness/gate/runs/goal.hpp"
#include "harness/gate/runs/seed_run.hpp"

namespace lockstep::gate {

/// One metric of one side, by seed.
using Readings = std::vector<const bisect::Reading*>;

Readings readings_of(const SeedRuns& runs, size_t goal);

struct MetricVerdict {
  Comparison comparison;
  /// It is not judged, and more seeds would not change that.
  bool is_hopeless = false;
  /// The metric that shows the failure best: the goal's, or a window of its curve.
  std::string telling_metric;
  /// The failure is that this seed gives no value.
  std::optional<int> lost_seed;
  bool leans_to_fail = false;  ///< It is worse, if not yet beyond doubt.
};

struct MetricRule {
  double alarm = 0;
  bool is_last = false;
  /// The factor by which the machine is taken to have slowed down since the base ran.
  double pace = 1;
};

/// Judges values and curves, of which none is lost.
MetricVerdict judge_values(const Goal& goal, const Readings& before, const Readings& after,
                           const MetricRule& rule);

}  // namespace lockstep::gate
