// Whether a metric got worse, from runs of both sides with the same seeds. The answer may be asked
// for after every seed, since its error rates hold whenever the runs stop.
#pragma once

#include <limits>

#include "bisect/stats/drift.hpp"

namespace lockstep::bisect {

/// So many miss a fault that spoils one seed in four 3 times in 100.
constexpr int seeds_to_pass = 12;

struct SeedRule {
  double minimum = 0;  ///< No smaller change fails.
  /// A pass may allow for a change as large as the seeds' own deviation, up to this.
  double most_noise = std::numeric_limits<double>::infinity();
  double alarm = 0.01;   ///< The chance of failing sides that are alike.
  bool is_last = false;  ///< No more seeds can be had.
};

struct SeedVerdict {
  Outcome outcome = Outcome::inconclusive;
  Estimate change;        ///< Of the mean.
  double detectable = 0;  ///< The smallest change that it could have seen.
};

/// The values are by seed, and higher is worse. docs/training-gates.md gives the method.
SeedVerdict judge_seeds(const std::vector<double>& before, const std::vector<double>& after,
                        const SeedRule& rule);

/// The same, but passes if only each side's worst seed stands in the way. That is fair if the sides
/// drew other random numbers, since a stray seed is then as likely on either.
SeedVerdict judge_without_strays(const std::vector<double>& before,
                                 const std::vector<double>& after, const SeedRule& rule);

/// Whether most seeds give what they did, which they would not on other random numbers.
bool draw_alike(const std::vector<double>& before, const std::vector<double>& after);

}  // namespace lockstep::bisect
