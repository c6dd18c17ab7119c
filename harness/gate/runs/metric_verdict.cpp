#include "harness/gate/runs/metric_verdict.hpp"

#include <cmath>

#include "bisect/stats/paired_curves.hpp"
#include "bisect/stats/seeds.hpp"

namespace lockstep::gate {
namespace {

/// More would blur each one's mean with the noise of single batches.
constexpr size_t stretches_of_a_curve = 4;

/// The two sides' values of the whole metric, or of a part of its curve.
struct MetricPart {
  std::vector<double> before;
  std::vector<double> after;
  bisect::SeedVerdict verdict;
  /// A busy machine stretches a time, and so do most slowdowns.
  bool in_logarithms = false;

  void judge(const Goal& goal, const MetricRule& rule) {
    const bool is_cost = goal.kind != Goal::Kind::quality;
    in_logarithms =
        is_cost && goal.is_share && std::min(std::ranges::min(before), std::ranges::min(after)) > 0;
    const std::vector<double> was = scaled(before, goal.sign());
    const std::vector<double> now =
        scaled(after, goal.sign(), goal.maximize ? rule.pace : 1 / rule.pace);
    const double level = goal.is_share ? std::abs(median(before)) : 1;
    // A level of 0, as in a count of errors, leaves any rise to fail.
    bisect::SeedRule seeds{.minimum = in_logarithms ? std::log1p(goal.minimum)
                                                    : std::max(goal.minimum * level, 1e-100),
                           .alarm = rule.alarm,
                           .is_last = rule.is_last};
    // The machine's noise is not the program's own, so it excuses next to nothing.
    if (is_cost) seeds.most_noise = 1.5 * seeds.minimum;
    if (goal.is_strict) seeds.most_noise = 0;
    verdict = rule.is_last && !bisect::draw_alike(was, now)
                  ? bisect::judge_without_strays(was, now, seeds)
                  : bisect::judge_seeds(was, now, seeds);
  }

  std::vector<double> scaled(std::vector<double> values, double sign, double factor = 1) const {
    for (double& value : values)
      value = sign * (in_logarithms ? std::log(factor * value) : factor * value);
    return values;
  }

  double level_of(const std::vector<double>& values) const {
    const double level = bisect::mean(scaled(values, 1));
    return in_logarithms ? std::exp(level) : level;
  }

  State state() const { return state_of(verdict.outcome); }

  Comparison describe(const Goal& goal, const std::string& where) const {
    const double was = level_of(before);
    const double now = level_of(after);
    const auto in_units = [&](double size) {
      return in_logarithms ? was * std::expm1(size) : size;
    };
    std::string text = fmt::format("{:.4g} -> {:.4g}{}, by {:+.3g}", was, now, where, now - was);
    if (before.size() > 1)
      text += fmt::format(" +/- {:.2g}", in_units(verdict.change.margin(0.025)));
    if (was != 0) text += fmt::format(" ({:+.1f}%)", 100 * (now - was) / std::abs(was));
    text += fmt::format(", in {} seed{}", before.size(), before.size() > 1 ? "s" : "");
    return {"metric", goal.metric, state(), text, {}, was, now, in_units(verdict.detectable)};
  }
};

std::vector<double> values_in(const Readings& readings) {
  std::vector<double> values;
  for (const bisect::Reading* reading : readings) values.push_back(reading->value.value_or(0));
  return values;
}

/// None, unless each has one.
std::vector<const bisect::Curve*> curves_in(const Readings& readings) {
  std::vector<const bisect::Curve*> curves;
  for (const bisect::Reading* reading : readings) {
    if (reading->curve.empty()) return {};
    curves.push_back(&reading->curve);
  }
  return curves;
}

/// The steps of the base that the head's curves leave out, in words, or "". Runs that stop early by
/// design differ in length, so there it takes all seeds to tell.
std::string missing_steps(const std::vector<const bisect::Curve*>& before, const Readings& after) {
  double first = before[0]->steps.front();
  double last = before[0]->steps.back();
  bool are_even = true;
  for (const bisect::Curve* curve : before) {
    are_even &= curve->steps.front() == first && curve->steps.back() == last;
    first = std::max(first, curve->steps.front());
    last = std::min(last, curve->steps.back());
  }
  size_t short_ones = 0;
  std::string has = "a single value";
  for (const bisect::Reading* reading : after) {
    const std::vector<double>& steps = reading->curve.steps;
    const size_t count = steps.size();
    // It is whole if its own spacing leaves no room for another point.
    if (count > 1 && 2 * steps[0] - steps[1] <= first &&
        2 * steps[count - 1] - steps[count - 2] > last) {
      continue;
    }
    ++short_ones;
    if (count > 0) has = fmt::format("only steps {} to {}", steps.front(), steps.back());
  }
  if (short_ones == 0 || (!are_even && short_ones < after.size())) return "";
  return fmt::format("the base has steps {} to {}, and a run of this revision {}", first, last,
                     has);
}

std::string with_window(const std::string& metric, double from, double to) {
  const size_t at = metric.rfind('@');
  const bool has_window = at != std::string::npos && metric.find("..", at) != std::string::npos;
  return fmt::format("{}@{}..{}", has_window ? metric.substr(0, at) : metric, from, to);
}

/// A curve may be worse on the way and end as well, as after a spike or a slow start.
void judge_course(const Goal& goal, const bisect::PairedCurves& curves, const MetricRule& rule,
                  MetricVerdict& verdict) {
  Comparison& comparison = verdict.comparison;
  const auto stretches = curves.stretches(stretches_of_a_curve);
  const bisect::PairedCurves::Stretch* first_worse = nullptr;
  for (const auto& stretch : stretches) {
    MetricPart part{stretch.before, stretch.after};
    part.judge(goal, rule);
    if (part.state() == State::failed && !first_worse) first_worse = &stretch;
    if (part.state() <= comparison.state) continue;
    const double from = curves.steps()[stretch.begin];
    const double to = curves.steps()[stretch.end - 1];
    comparison = part.describe(goal, fmt::format(" over steps {} to {}", from, to));
    verdict.telling_metric = with_window(goal.metric, from, to);
  }
  if (comparison.state != State::failed || stretches.empty()) return;
  const double step =
      curves.parting_step(first_worse ? *first_worse : stretches.back(), goal.sign());
  comparison.step = step;
  comparison.details.push_back(fmt::format("the sides part at step {}", step));
}

}  // namespace

Readings readings_of(const SeedRuns& runs, size_t goal) {
  Readings readings;
  for (const SeedRun& run : runs) readings.push_back(&run.readings[goal]);
  return readings;
}

MetricVerdict judge_values(const Goal& goal, const Readings& before, const Readings& after,
                           const MetricRule& rule) {
  const auto old_curves = curves_in(before);
  const auto new_curves = curves_in(after);
  const bool are_curves = !old_curves.empty() && !new_curves.empty();
  MetricRule each = rule;
  if (are_curves) each.alarm /= 1 + stretches_of_a_curve;
  MetricPart whole{values_in(before), values_in(after)};
  whole.judge(goal, each);
  MetricVerdict verdict{whole.describe(goal, ""), false, goal.metric};
  verdict.leans_to_fail = whole.verdict.change.size > whole.verdict.change.margin(0.025);
  if (are_curves) judge_course(goal, {old_curves, new_curves}, each, verdict);
  if (old_curves.empty() || verdict.comparison.state != State::passed) return verdict;
  if (const std::string missing = missing_steps(old_curves, after); !missing.empty()) {
    verdict.comparison.state = State::not_judged;
    verdict.comparison.details = {missing, "if that is intended, end the metric in @FROM..TO"};
    verdict.is_hopeless = true;
  }
  return verdict;
}

}  // namespace lockstep::gate
