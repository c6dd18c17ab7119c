#include "harness/gate/runs/unused_seed.hpp"

#include <cmath>

#include "bisect/stats/seeds.hpp"

namespace lockstep::gate {
namespace {

/// Whether the one value could be a draw from the others. One that is as good as their best is more
/// likely the metric's ceiling.
bool could_be_one_of(double value, const Readings& others, double sign) {
  std::vector<double> values;
  for (const bisect::Reading* other : others) values.push_back(sign * other->value.value_or(0));
  const Estimate level = bisect::estimate_mean(values);
  const double reach = level.margin(0.001) * std::sqrt(1.0 + level.count);
  return sign * value > std::ranges::min(values) && sign * value < level.size + reach;
}

}  // namespace

bool is_constant(const Readings& readings) {
  // Threads and GPUs move a result a little from run to run, whatever the seed.
  const auto is_close = [](double a, double b) { return std::abs(a - b) <= 1e-4 * std::abs(a); };
  return readings.size() > 1 && std::ranges::all_of(readings, [&](const bisect::Reading* each) {
           return is_close(each->value.value_or(0), readings[0]->value.value_or(0)) &&
                  std::ranges::equal(each->curve.values, readings[0]->curve.values, is_close);
         });
}

bool is_whole_number(const bisect::Reading& reading) {
  return reading.curve.empty() && reading.value == std::round(reading.value.value_or(0));
}

bool uses_seed(const Goals& goals, size_t goal, const SeedRuns& runs) {
  for (size_t i = 0; i < goals.size(); ++i) {
    // One of another name may be a time, which varies by itself.
    const bool tells = i == goal || is_named_as_quality(goals[i].metric);
    Readings readings = readings_of(runs, i);
    std::erase_if(readings, [](const bisect::Reading* reading) { return is_lost(*reading); });
    if (tells && !is_constant(readings)) return true;
  }
  return false;
}

void doubt_unused_seed(const Goal& goal, const Readings& before, bool base_uses_seed,
                       const Readings& after, bool head_uses_seed, MetricVerdict& verdict) {
  if (goal.kind != Goal::Kind::quality || before.size() < 2 || (base_uses_seed && head_uses_seed)) {
    return;
  }
  const double was = before[0]->value.value_or(0);
  const double now = after[0]->value.value_or(0);
  const bool both = is_constant(before) && is_constant(after);
  const bool in_doubt = both ? was != now || !is_whole_number(*before[0])
                             : could_be_one_of(head_uses_seed ? was : now,
                                               head_uses_seed ? after : before, goal.sign());
  Comparison& comparison = verdict.comparison;
  const char* side = both ? "each side" : "the base";
  if (!both && !head_uses_seed) side = "this revision";
  comparison.details.push_back(fmt::format("{} gives the same value for every seed", side));
  if (!in_doubt) return;
  comparison.state = State::not_judged;
  comparison.detectable.reset();
  comparison.details.back() += ", so a real change cannot be told from other random numbers";
  comparison.details.emplace_back(seed_advice);
  verdict.is_hopeless = before.size() >= (both ? seeds_to_tell : size_t(bisect::seeds_to_pass));
}

}  // namespace lockstep::gate
