#pragma once

#include <cmath>
#include <cstdint>
#include <unordered_map>

namespace lockstep {

/// How often a term recurs within its sum, as when a few tokens fill a batch or values are
/// quantised. Equal terms repeat one rounding error. Whole numbers do not round.
template <class Term>
double repeats_in(int64_t terms, Term term) {
  std::unordered_map<double, double> seen;
  double count = 0;
  double pairs = 0;
  for (int64_t k = 0; k < terms; ++k) {
    const double value = term(k);
    if (value == std::floor(value) || std::isnan(value)) continue;
    count += 1;
    pairs += seen[value]++;
  }
  return pairs > count ? 1 + 2 * pairs / count : 1;
}

}  // namespace lockstep
