#pragma once

#include <cmath>
#include <limits>
#include <vector>

#include "engine/base/median.hpp"

namespace lockstep::bisect {

constexpr double log_zero = -std::numeric_limits<double>::infinity();

/// log(exp(a) + exp(b)), without overflow.
inline double log_sum(double a, double b) {
  const double high = a > b ? a : b;
  const double low = a > b ? b : a;
  constexpr double negligible = 30;
  return low > high - negligible ? high + std::log1p(std::exp(low - high)) : high;
}

/// Turns the log Bayes factor for a step either way into that for a step upward. The step is
/// estimated at `z` standard errors.
double upward_only(double either_way, double z);

double mean(const std::vector<double>& values);
/// The standard deviation of the bulk of the values, whatever their outliers.
double usual_deviation(std::vector<double> values);

/// Whether there is more to the values than two outcomes.
bool has_three_values(const std::vector<double>& values);

struct Interval {
  double low;
  double high;

  bool contains(double value) const { return low <= value && value <= high; }
};

/// Where the bulk of the values lies. The rest are outliers, or a second mode.
Interval usual_range(const std::vector<double>& values);

}  // namespace lockstep::bisect
