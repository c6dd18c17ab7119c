#pragma once

#include "bisect/stats/curve.hpp"

namespace lockstep::bisect {

/// Brings the one that logs more often to the steps of the other. A change in how often a run logs
/// is no change in what it logs.
void match_spacing(Curve& a, Curve& b);

/// Both sides' curves, seed by seed, at the same steps.
class PairedCurves {
 public:
  /// Some steps in a row, and the mean over them of each seed that has any on both sides.
  struct Stretch {
    size_t begin = 0;
    size_t end = 0;
    std::vector<double> before;
    std::vector<double> after;
  };

  /// No curve may be empty. The steps go as far as half of the pairs do, since runs may stop early.
  PairedCurves(const std::vector<Curve>& before, const std::vector<Curve>& after);

  const std::vector<double>& steps() const { return steps_; }
  /// At most `count`, of equal length, that cover all steps.
  std::vector<Stretch> stretches(size_t count) const;
  /// The step from which the head is worse, given a stretch in which it is. `sign` is -1 if lower
  /// is worse.
  double parting_step(const Stretch& worse, double sign) const;

 private:
  Stretch stretch(size_t begin, size_t end) const;

  std::vector<double> steps_;
  /// A row for each seed, with NaN at the steps that its run does not reach.
  std::vector<std::vector<double>> before_;
  std::vector<std::vector<double>> after_;
};

}  // namespace lockstep::bisect
