#pragma once

#include "bisect/stats/curve.hpp"

namespace lockstep::bisect {

/// Both sides' curves, seed by seed, at the same steps.
class PairedCurves {
 public:
  /// A row for each seed, with a value for each step.
  using Table = std::vector<std::vector<double>>;

  /// Some steps in a row, and each seed's mean over them.
  struct Stretch {
    size_t begin = 0;
    size_t end = 0;
    std::vector<double> before;
    std::vector<double> after;
  };

  /// No curve may be empty. The steps are those that the sparsest has where all of them overlap,
  /// so a change in how often a run logs is no change in what it logs.
  PairedCurves(const std::vector<const Curve*>& before, const std::vector<const Curve*>& after);

  const std::vector<double>& steps() const { return steps_; }
  const Table& before() const { return before_; }
  const Table& after() const { return after_; }

  /// At most `count`, of equal length, that cover all steps.
  std::vector<Stretch> stretches(size_t count) const;
  /// The step from which the head is worse, given a stretch in which it is. `sign` is -1 if lower
  /// is worse.
  double parting_step(const Stretch& worse, double sign) const;

 private:
  std::vector<double> steps_;
  Table before_;
  Table after_;
};

}  // namespace lockstep::bisect
