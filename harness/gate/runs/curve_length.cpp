#include "harness/gate/runs/curve_length.hpp"

#include "bisect/stats/seeds.hpp"

namespace lockstep::gate {
namespace {

/// By then a base that stops early in one run of ten has all but surely done so.
constexpr size_t seeds_to_see_early_stops = 40;

/// How far the steps reach. A lone value reaches nowhere.
double span_of(const bisect::Curve& curve) {
  return curve.empty() ? 0 : curve.steps.back() - curve.steps.front();
}

/// Whether its own spacing leaves no room for another point within the `other`.
bool covers(const bisect::Curve& curve, const bisect::Curve& other) {
  if (curve.empty() || other.empty()) return other.empty();
  const std::vector<double>& steps = curve.steps;
  return 2 * steps[0] - steps[1] <= other.steps.front() &&
         2 * steps.back() - steps[steps.size() - 2] > other.steps.back();
}

std::string steps_in_words(const bisect::Curve& curve) {
  if (curve.empty()) return "a single value";
  return fmt::format("steps {} to {}", curve.steps.front(), curve.steps.back());
}

}  // namespace

void doubt_missing_steps(const Readings& before, const Readings& after, const MetricRule& rule,
                         MetricVerdict& verdict) {
  std::vector<double> was;  // higher is worse
  std::vector<double> now;
  std::vector<size_t> short_ones;
  for (size_t seed = 0; seed < before.size(); ++seed) {
    was.push_back(-span_of(before[seed]->curve));
    now.push_back(-span_of(after[seed]->curve));
    if (covers(after[seed]->curve, before[seed]->curve)) {
      now.back() = std::min(now.back(), was.back());
    } else {
      short_ones.push_back(seed);
    }
  }
  if (short_ones.empty()) return;
  const auto [longest, shortest] = std::ranges::minmax(was);
  if (longest == shortest) {
    verdict.is_hopeless = 2 * short_ones.size() > was.size() ||
                          was.size() >= seeds_to_see_early_stops || rule.is_last;
  } else {
    // The runs stop early by design, so their lengths are as noisy as any metric.
    const bisect::Outcome outcome =
        bisect::judge_seeds(
            was, now, {.minimum = -0.05 * longest, .alarm = rule.alarm, .is_last = rule.is_last})
            .outcome;
    if (outcome == bisect::Outcome::pass) return;
    verdict.is_hopeless = outcome == bisect::Outcome::fail;
  }
  const size_t seed = short_ones[0];
  verdict.comparison.state = State::not_judged;
  verdict.comparison.details = {
      fmt::format("with seed {} the base has {}, and this revision only {}", seed + 1,
                  steps_in_words(before[seed]->curve), steps_in_words(after[seed]->curve)),
      "if that is intended, end the metric in @FROM..TO"};
}

}  // namespace lockstep::gate
