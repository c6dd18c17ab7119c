// Runs two sides seed by seed, until the answer is known.
#pragma once

#include <functional>

#include "harness/gate/runs/metric_verdict.hpp"

namespace lockstep::gate {

constexpr int default_most_seeds = 100;

using RunSeed = std::function<SeedRun(int seed)>;

struct SeedPlan {
  Goals goals;
  int most_seeds = default_most_seeds;
  bool deterministic = false;  ///< The user says that no random number bears on the metrics.
  /// How the machine of a stored base differs, if it does. Times are then not compared.
  std::string other_machine;
};

struct SeedReport {
  SeedRuns base;
  SeedRuns head;
  std::vector<MetricVerdict> verdicts;  ///< One for each goal.
  bool wants_more = false;              ///< Further seeds could settle it.
};

SeedReport compare_seeds(const SeedPlan& plan, const RunSeed& base, const RunSeed& head);

}  // namespace lockstep::gate
