#include "bisect/stats/paired_curves.hpp"

#include "bisect/stats/drift.hpp"
#include "bisect/stats/numbers.hpp"

namespace lockstep::bisect {
namespace {

std::vector<double> shared_steps(const std::vector<const Curve*>& curves) {
  double first = curves[0]->steps.front();
  double last = curves[0]->steps.back();
  for (const Curve* curve : curves) {
    first = std::max(first, curve->steps.front());
    last = std::min(last, curve->steps.back());
  }
  std::vector<double> sparsest;
  for (const Curve* curve : curves) {
    const auto begin = std::ranges::lower_bound(curve->steps, first);
    const auto end = std::upper_bound(begin, curve->steps.end(), last);
    if (begin != end && (sparsest.empty() || end - begin < std::ssize(sparsest))) {
      sparsest.assign(begin, end);
    }
  }
  return sparsest;
}

std::vector<double> interpolated(const Curve& curve, const std::vector<double>& steps) {
  std::vector<double> values;
  values.reserve(steps.size());
  size_t next = 0;
  for (const double step : steps) {
    while (curve.steps[next] < step) ++next;
    const size_t last = curve.steps[next] == step ? next : next - 1;
    const double span = curve.steps[next] - curve.steps[last];
    values.push_back(std::lerp(curve.values[last], curve.values[next],
                               span > 0 ? (step - curve.steps[last]) / span : 0));
  }
  return values;
}

std::vector<double> means_over(const PairedCurves::Table& table, size_t begin, size_t end) {
  std::vector<double> means;
  for (const std::vector<double>& row : table) {
    means.push_back(
        std::reduce(row.begin() + std::ptrdiff_t(begin), row.begin() + std::ptrdiff_t(end)) /
        double(end - begin));
  }
  return means;
}

}  // namespace

PairedCurves::PairedCurves(const std::vector<const Curve*>& before,
                           const std::vector<const Curve*>& after) {
  std::vector<const Curve*> all = before;
  all.insert(all.end(), after.begin(), after.end());
  steps_ = shared_steps(all);
  for (const Curve* curve : before) before_.push_back(interpolated(*curve, steps_));
  for (const Curve* curve : after) after_.push_back(interpolated(*curve, steps_));
}

std::vector<PairedCurves::Stretch> PairedCurves::stretches(size_t count) const {
  count = std::min(count, steps_.size());
  std::vector<Stretch> all;
  for (size_t i = 0; i < count; ++i) {
    const size_t begin = i * steps_.size() / count;
    const size_t end = (i + 1) * steps_.size() / count;
    all.push_back({begin, end, means_over(before_, begin, end), means_over(after_, begin, end)});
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
    std::vector<double> rises;
    for (size_t seed = 0; seed < before_.size(); ++seed) {
      rises.push_back(sign * (after_[seed][step] - before_[seed][step]));
    }
    const Estimate rise = estimate_mean(rises);
    const double error = rise.error + rounding * std::abs(before_[0][step]);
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
