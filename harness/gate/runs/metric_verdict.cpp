#include "harness/gate/runs/metric_verdict.hpp"

#include <cmath>

#include "bisect/metrics/series.hpp"
#include "bisect/stats/paired_curves.hpp"
#include "bisect/stats/seeds.hpp"
#include "harness/gate/runs/curve_length.hpp"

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
    for (double& value : values) {
      value = sign * (in_logarithms ? std::log(factor * value) : factor * value);
    }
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
    if (before.size() > 1) {
      text += fmt::format(" +/- {:.2g}", in_units(verdict.change.margin(0.025)));
    }
    if (was != 0) text += fmt::format(" ({:+.1f}%)", 100 * (now - was) / std::abs(was));
    text += fmt::format(", in {} seed{}", before.size(), before.size() > 1 ? "s" : "");
    return {"metric", goal.metric, state(), text, {}, was, now, in_units(verdict.detectable)};
  }

  MetricVerdict conclude(const Goal& goal, const MetricRule& rule) {
    judge(goal, rule);
    return {.comparison = describe(goal, ""),
            .telling_metric = goal.metric,
            .leans_to_fail = verdict.change.size > verdict.change.margin(0.025)};
  }
};

std::vector<double> values_in(const Readings& readings) {
  std::vector<double> values;
  for (const bisect::Reading* reading : readings) values.push_back(reading->value.value_or(0));
  return values;
}

bool has_curve(const bisect::Reading* reading) { return !reading->curve.empty(); }

/// As the reading was, but of a curve at other steps. A window's value is the mean of all of it.
double value_like(const bisect::Reading& reading, const bisect::Curve& curve) {
  return reading.value == reading.curve.end() ? curve.end() : bisect::mean(curve.values);
}

std::string with_window(std::string metric, double from, double to) {
  bisect::take_window(metric);
  return fmt::format("{}@{}..{}", metric, from, to);
}

/// A curve may be worse on the way and end as well, as after a spike or a slow start.
class CurveJudge {
 public:
  CurveJudge(const Goal& goal, MetricRule rule) : goal_(goal), rule_(rule) {
    rule_.alarm /= 2 + stretches_of_a_curve;
  }

  void add(const bisect::Reading& before, const bisect::Reading& after) {
    bisect::Curve was = before.curve;
    bisect::Curve now = after.curve;
    if (!was.empty() && !now.empty()) bisect::match_spacing(was, now);
    ends_.before.push_back(was.empty() ? before.value.value_or(0) : value_like(before, was));
    ends_.after.push_back(now.empty() ? after.value.value_or(0) : value_like(after, now));
    if (was.empty() || now.empty()) return;
    lasts_.before.push_back(was.values.back());
    lasts_.after.push_back(now.values.back());
    before_.push_back(std::move(was));
    after_.push_back(std::move(now));
  }

  MetricVerdict judge() {
    MetricVerdict verdict = ends_.conclude(goal_, rule_);
    if (before_.empty()) return verdict;
    const bisect::PairedCurves curves(before_, after_);
    const std::vector<double>& steps = curves.steps();
    const auto stretches = curves.stretches(stretches_of_a_curve);
    if (stretches.empty()) return verdict;
    const bisect::PairedCurves::Stretch* first_worse = nullptr;
    for (const auto& stretch : stretches) {
      MetricPart part{stretch.before, stretch.after};
      part.judge(goal_, rule_);
      if (part.state() == State::failed && !first_worse) first_worse = &stretch;
      if (part.state() <= verdict.comparison.state) continue;
      const double from = steps[stretch.begin];
      const double to = steps[stretch.end - 1];
      verdict.comparison =
          part.describe(goal_, from == to ? fmt::format(" at step {}", from)
                                          : fmt::format(" over steps {} to {}", from, to));
      verdict.telling_metric = with_window(goal_.metric, from, to);
    }
    if (verdict.comparison.state == State::failed) {
      verdict.comparison.step =
          curves.parting_step(first_worse ? *first_worse : stretches.back(), goal_.sign());
    } else {
      judge_last_point(steps.back(), verdict);
    }
    if (const std::optional<double> step = verdict.comparison.step) {
      verdict.comparison.details.push_back(fmt::format("the sides part at step {}", *step));
    }
    return verdict;
  }

 private:
  /// It may be the final model's score. It is more often one noisy batch, so it need not pass.
  void judge_last_point(double step, MetricVerdict& verdict) {
    lasts_.judge(goal_, rule_);
    if (lasts_.state() != State::failed) return;
    verdict.comparison = lasts_.describe(goal_, " at the last step");
    verdict.comparison.step = step;
    verdict.telling_metric = with_window(goal_.metric, step, step);
  }

  const Goal& goal_;
  MetricRule rule_;
  MetricPart ends_;
  MetricPart lasts_;
  std::vector<bisect::Curve> before_;
  std::vector<bisect::Curve> after_;
};

}  // namespace

Readings readings_of(const SeedRuns& runs, size_t goal) {
  Readings readings;
  for (const SeedRun& run : runs) readings.push_back(&run.readings[goal]);
  return readings;
}

MetricVerdict judge_values(const Goal& goal, const Readings& before, const Readings& after,
                           const MetricRule& rule) {
  if (std::ranges::none_of(before, has_curve)) {
    return MetricPart{values_in(before), values_in(after)}.conclude(goal, rule);
  }
  CurveJudge curves(goal, rule);
  for (size_t seed = 0; seed < before.size(); ++seed) curves.add(*before[seed], *after[seed]);
  MetricVerdict verdict = curves.judge();
  if (verdict.comparison.state == State::passed) doubt_missing_steps(before, after, rule, verdict);
  return verdict;
}

}  // namespace lockstep::gate
