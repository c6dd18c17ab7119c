#include "bisect/stats/paired_curves.hpp"

#include "bisect/stats/drift.hpp"
#include "bisect/stats/numbers.hpp"

namespace lockstep::bisect {
namespace {

/// Those of `a` that lie within the range of `b`.
std::vector<double> shared_steps(const Curve& a, const Curve& b) {
  const auto begin = std::ranges::lower_bound(a.steps, b.steps.front());
  return {begin, std::upper_bound(begin, a.steps.end(), b.steps.back())};
}

/// NaN where the curve does not reach.
std::vector<double> interpolated(const Curve& curve, const std::vector<double>& steps) {
  std::vector<double> values;
  values.reserve(steps.size());
  size_t next = 0;
  for (const double step : steps) {
    if (step < curve.steps.front() || step > curve.steps.back()) {
      values.push_back(std::nan(""));
      continue;
    }
    while (curve.steps[next] < step) ++next;
    const size_t last = curve.steps[next] == step ? next : next - 1;
    const double span = curve.steps[next] - curve.steps[last];
    values.push_back(std::lerp(curve.values[last], curve.values[next],
                               span > 0 ? (step - curve.steps[last]) / span : 0));
  }
  return values;
}

}  // namespace

void match_spacing(Curve& a, Curve& b) {
  std::vector<double> steps = shared_steps(a, b);
  std::vector<double> others = shared_steps(b, a);
  if (steps == others) return;
  if (others.size() < steps.size()) steps = std::move(others);
  if (steps.empty()) return;
  for (Curve* curve : {&a, &b}) *curve = {steps, interpolated(*curve, steps)};
}

PairedCurves::PairedCurves(const std::vector<Curve>& before, const std::vector<Curve>& after) {
  std::vector<double> ends;
  ends.reserve(before.size());
  for (size_t seed = 0; seed < before.size(); ++seed) {
    ends.push_back(std::min(before[seed].steps.back(), after[seed].steps.back()));
  }
  const auto usual = size_t(std::ranges::find(ends, median(ends)) - ends.begin());
  steps_ = shared_steps(before[usual], after[usual]);
  for (const Curve& curve : before) before_.push_back(interpolated(curve, steps_));
  for (const Curve& curve : after) after_.push_back(interpolated(curve, steps_));
}

PairedCurves::Stretch PairedCurves::stretch(size_t begin, size_t end) const {
  Stretch part{begin, end};
  for (size_t seed = 0; seed < before_.size(); ++seed) {
    double was = 0;
    double now = 0;
    int points = 0;
    for (size_t i = begin; i < end; ++i) {
      if (std::isnan(before_[seed][i]) || std::isnan(after_[seed][i])) continue;
      was += before_[seed][i];
      now += after_[seed][i];
      ++points;
    }
    if (points == 0) continue;
    part.before.push_back(was / points);
    part.after.push_back(now / points);
  }
  return part;
}

std::vector<PairedCurves::Stretch> PairedCurves::stretches(size_t count) const {
  count = std::min(count, steps_.size());
  std::vector<Stretch> all;
  all.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    all.push_back(stretch(i * steps_.size() / count, (i + 1) * steps_.size() / count));
  }
  return all;
}

double PairedCurves::parting_step(const Stretch& worse, double sign) const {
  // Capped, or a gap that widens would put the step where it is half grown.
  constexpr double most_errors = 4;
  // Another order of a sum moves every seed alike, but it is not where the sides part.
  constexpr double rounding = 1e-5;
  std::vector<double> scores;
  for (size_t step = 0; step < worse.end; ++step) {
    const Stretch at = stretch(step, step + 1);
    std::vector<double> rises(at.before.size());
    std::ranges::transform(at.after, at.before, rises.begin(),
                           [&](double now, double was) { return sign * (now - was); });
    const Estimate rise = estimate_mean(rises);
    const double error = rise.error + rounding * std::abs(at.before[0]);
    scores.push_back(rise.size == 0 ? 0 : std::clamp(rise.size / error, -most_errors, most_errors));
  }
  // The start of the run of steps that scores most, each being charged half of what a bad one does.
  const double charge =
      std::max(mean({scores.begin() + std::ptrdiff_t(worse.begin), scores.end()}), 0.0) / 2;
  size_t start = 0;
  size_t parting = worse.begin;
  double sum = 0;
  double most = 0;
  for (size_t step = 0; step < scores.size(); ++step) {
    if (sum <= 0) start = step;
    sum = std::max(sum, 0.0) + scores[step] - charge;
    if (step >= worse.begin && sum > most) {
      most = sum;
      parting = start;
    }
  }
  return steps_[parting];
}

}  // namespace lockstep::bisect
