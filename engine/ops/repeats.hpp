#pragma once

#include <cmath>
#include <cstdint>

#include "engine/oracle/occurrences.hpp"

namespace lockstep {

/// How often a term recurs within its sum, as when a few tokens fill a batch or values are
/// quantised. Equal terms repeat one rounding error. Whole numbers do not round.
template <class Term>
double repeats_in(int64_t terms, Term term) {
  if (terms < 4) return 1;  // too few for more pairs than terms
  Occurrences seen(terms);
  double count = 0;
  double pairs = 0;
  for (int64_t k = 0; k < terms; ++k) {
    const double value = term(k);
    if (value == std::floor(value) || std::isnan(value)) continue;
    count += 1;
    pairs += double(seen.add(value).count - 1);
  }
  return pairs > count ? 1 + 2 * pairs / count : 1;
}

}  // namespace lockstep
