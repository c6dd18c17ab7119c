#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

namespace lockstep::bisect {

/// A metric at each step of a run. The steps rise, and the values are finite.
struct Curve {
  std::vector<double> steps;
  std::vector<double> values;

  bool empty() const { return values.empty(); }
  /// How many points make its end: the last tenth, since the loss of one batch is mostly noise.
  size_t end_points() const { return std::max<size_t>(values.size() / 10, 1); }
  double end() const {
    return std::reduce(values.rbegin(), values.rbegin() + std::ptrdiff_t(end_points())) /
           double(end_points());
  }
};

}  // namespace lockstep::bisect
