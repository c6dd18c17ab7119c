#include "harness/diff/centred_factor.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep {

std::optional<CentredFactor> centred_factor(std::span<const Slice> slices,
                                            const Tolerance& tolerance) {
  double terms = 0;
  double squares = 0;
  double spread = 0;
  double errors = 0;
  double products = 0;
  for (const Slice& slice : slices) {
    // What is masked or padded is no part of the mean.
    const double count = slice.nonzero + slice.appeared;
    if (count < 2) continue;
    terms += count - 1;
    squares += slice.squares;
    spread += slice.squares - slice.values * slice.values / count;
    errors += slice.error_squares - slice.errors * slice.errors / count;
    products += slice.products - slice.values * slice.errors / count;
  }
  // A few errors may line up with their values by chance. A tiny spread is lost in these sums.
  if (terms < 64 || spread <= 0x1p-32 * squares || spread >= squares / 4) return {};
  const double gain = products / spread;
  const double size = std::abs(gain);
  const double rest = std::sqrt(std::max(0.0, errors / spread - gain * gain));
  // Rounding alone can flatten or stretch values that lie within a few of its steps.
  const double rounding = tolerance.own / 4 * std::sqrt(squares / spread);
  if (size <= std::max({rest, rounding, tolerance.gain})) return {};
  return CentredFactor{gain, size / std::max({2 * rest, rounding, tolerance.norm.value_or(0)})};
}

}  // namespace lockstep
