#include "bisect/stats/numbers.hpp"

#include <algorithm>
#include <numbers>
#include <numeric>

namespace lockstep::bisect {

double upward_only(double either_way, double z) {
  constexpr double certain = 5;
  if (z > certain) return either_way + std::numbers::ln2;
  const double upward =
      either_way + std::log(std::erfc(-std::max(z, -certain) / std::numbers::sqrt2));
  // The normal tail is only an approximation, and a step downward must never count in favour.
  return z < 0 ? std::min(upward, -std::log1p(-z)) : upward;
}

double mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / double(values.size());
}

bool has_three_values(const std::vector<double>& values) {
  if (values.empty()) return false;
  const auto [low, high] = std::ranges::minmax(values);
  return std::ranges::any_of(values, [=](double value) { return low < value && value < high; });
}

double usual_deviation(std::vector<double> values) {
  const double centre = median(values);
  for (double& value : values) value = std::abs(value - centre);
  constexpr double deviations_per_median = 1.4826;
  return deviations_per_median * median(std::move(values));
}

Interval usual_range(const std::vector<double>& values) {
  const double centre = median(values);
  const double reach = 3 * usual_deviation(values);
  return {centre - reach, centre + reach};
}

}  // namespace lockstep::bisect
