#pragma once

#include <vector>

namespace lockstep::bisect {

/// One run's value, with the sign that makes higher worse.
struct Sample {
  double value = 0;
  int time = 0;  ///< Counted in runs.
  int site = 0;  ///< Which of the measured commits gave it.
};

/// A hypothesis: for each site, whether it comes after the step.
using Split = std::vector<char>;

/// The logarithm of a Bayes factor against "there is no step", as the sum of two parts.
struct Evidence {
  double steady;    ///< From models of a machine that stays as it is.
  double drifting;  ///< From models of one that does not.

  double total() const;
};

/// How strongly the samples, in order of time, speak for a step upward at each split.
///
/// Nothing is known of the noise, so three views of the data are averaged, and whichever suits it
/// prevails: the values, the values without outliers, and how often they pass a threshold.
std::vector<Evidence> weigh(const std::vector<Sample>& samples, const std::vector<Split>& splits);

}  // namespace lockstep::bisect
