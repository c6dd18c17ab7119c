#pragma once

#include <algorithm>
#include <vector>

namespace lockstep {

/// The upper one of an even count, so that it is one of the values. 0 if there are none.
inline double median(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace lockstep
