#pragma once

#include <vector>

namespace lockstep::bisect {

/// The values of an older and a newer commit, from two runs in a row.
struct Pair {
  double before;
  double after;
};

/// How the metric differs between two commits.
struct Change {
  double before = 0;
  double after = 0;
  double margin = 0;  ///< Half the width of the 95% interval of `size`.
  int pairs = 0;

  double size() const { return after - before; }
};

/// Means over all the pairs.
Change plain_change(const std::vector<Pair>& pairs);

/// Means over the pairs, less those with an outlier where that makes the change clearer. Drift
/// cancels within a pair. With fewer than two, the margin is infinite.
Change estimate_change(const std::vector<Pair>& pairs);

}  // namespace lockstep::bisect
