// Whether a noisy quantity has got worse by more than a stated minimum.
#pragma once

#include <cstdint>
#include <vector>

namespace lockstep::bisect {

/// A mean or a difference of means, with its standard error.
struct Estimate {
  double size = 0;
  double error = 0;
  double freedom = 0;  ///< Student's degrees. With none, nothing is known of the noise.
  int count = 1;

  /// How far the truth may lie on one side, but for this chance.
  double margin(double chance) const;
};

/// The mean, less the share `trim` of the values at each end. The error is Yuen's.
Estimate estimate_mean(std::vector<double> values, double trim = 0);

/// Of unpaired samples, after Welch. A lone value is taken to be as noisy as the other side's.
Estimate difference(Estimate before, Estimate after);

/// The same for plain means, but no surer than if both samples had one variance. A sample with no
/// outlier may only have been lucky, and Welch's test would take it at its word.
Estimate pooled_difference(const Estimate& before, const Estimate& after);

enum class Outcome : uint8_t { pass, fail, inconclusive };

struct Decision {
  Outcome outcome = Outcome::inconclusive;
  double detectable = 0;  ///< The smallest change that it could have seen.
};

/// It fails if the worsening is `significant` and above the minimum. It passes if it is not above
/// the minimum, and twice the minimum is ruled out at 99%. `alarm` is the level of significance.
Decision decide(const Estimate& worsening, double minimum, double alarm, bool significant);

}  // namespace lockstep::bisect
