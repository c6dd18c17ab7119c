#include "bisect/stats/drift.hpp"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>

#include "bisect/stats/numbers.hpp"

namespace lockstep::bisect {

double Estimate::margin(double chance) const {
  if (freedom <= 0) return std::numeric_limits<double>::infinity();
  return error * quantile(complement(boost::math::students_t(freedom), chance));
}

Estimate estimate_mean(std::vector<double> values, double trim) {
  std::ranges::sort(values);
  const auto cut = int64_t(trim * double(values.size()));
  const std::vector<double> kept(values.begin() + cut, values.end() - cut);
  Estimate estimate{mean(kept), 0, double(kept.size() - 1), int(values.size())};
  if (kept.size() < 2) return estimate;
  for (double& value : values) value = std::clamp(value, kept.front(), kept.back());
  const double centre = mean(values);
  double squares = 0;
  for (const double value : values) squares += (value - centre) * (value - centre);
  estimate.error = std::sqrt(squares / double(kept.size()) / estimate.freedom);
  return estimate;
}

Estimate difference(Estimate before, Estimate after) {
  Estimate change{after.size - before.size, 0, 0, std::min(before.count, after.count)};
  if (before.freedom > after.freedom) std::swap(before, after);
  if (before.freedom == 0) {
    change.error = after.error * std::sqrt(1.0 + after.count);
    change.freedom = after.freedom;
    return change;
  }
  change.error = std::hypot(before.error, after.error);
  const double spread =
      std::pow(before.error, 4) / before.freedom + std::pow(after.error, 4) / after.freedom;
  change.freedom = spread > 0 ? std::pow(change.error, 4) / spread : before.freedom;
  return change;
}

Estimate pooled_difference(const Estimate& before, const Estimate& after) {
  Estimate change = difference(before, after);
  if (change.freedom == 0) return change;
  const auto squares = [](const Estimate& of) {
    return of.error * of.error * of.count * of.freedom;
  };
  const double variance = (squares(before) + squares(after)) / (before.freedom + after.freedom);
  change.error =
      std::max(change.error, std::sqrt(variance / before.count + variance / after.count));
  return change;
}

Decision decide(const Estimate& worsening, double minimum, double alarm, bool significant) {
  const double doubt = worsening.margin(0.01);
  if (worsening.size <= minimum && worsening.size + doubt < 2 * minimum) {
    return {Outcome::pass, minimum + std::min(doubt, minimum)};
  }
  return {significant && worsening.size > minimum ? Outcome::fail : Outcome::inconclusive,
          std::max(minimum, worsening.margin(alarm)) + worsening.margin(0.1)};
}

}  // namespace lockstep::bisect
