// The noise has a standard deviation of 1 unless a scenario says otherwise.

#include <cmath>

#include "bisect/benchmark/simulation.hpp"

namespace lockstep::bisect {
namespace {

Machine gaussian(double step) {
  return [=](int culprits, Dice& dice) { return step * culprits + dice.normal(); };
}

/// One run in ten is off by 5 to 50 deviations, three times in four for the worse.
Machine outliers(double step) {
  return [=](int culprits, Dice& dice) {
    const double value = step * culprits + dice.normal();
    if (!dice.chance(0.1)) return value;
    const double size = 5 * std::pow(10, dice.uniform());
    return value + (dice.chance(0.75) ? size : -size);
  };
}

/// At every commit, a quarter of the runs fail, and land 20 deviations away.
Machine two_modes(double step) {
  return [=](int culprits, Dice& dice) {
    const double mode = dice.chance(0.25) ? 20 : 0;
    return mode + step * culprits + dice.normal();
  };
}

/// The regression is that a share of the runs begin to fail like that.
Machine new_mode(double share) {
  return [=](int culprits, Dice& dice) {
    const double mode = culprits > 0 && dice.chance(share) ? 20 : 0;
    return mode + dice.normal();
  };
}

/// A steady accuracy of 0.97 falls to anywhere between 0.5 and 0.93.
double scattered(int culprits, Dice& dice) {
  return culprits > 0 ? -0.5 - 0.43 * dice.uniform() : -0.97 + 0.003 * dice.normal();
}

/// The level rises by 0.05 in each run and wanders by 0.2, so it soon outgrows the step.
Machine drifting(double step) {
  return [=, level = 0.0](int culprits, Dice& dice) mutable {
    level += 0.05 + 0.2 * dice.normal();
    return level + step * culprits + dice.normal();
  };
}

/// Another job comes or goes in one run of 25, and costs 5 deviations.
Machine busy_spells(double step) {
  return [=, busy = false](int culprits, Dice& dice) mutable {
    if (dice.chance(0.04)) busy = !busy;
    return (busy ? 5 : 0) + step * culprits + dice.normal();
  };
}

/// The hunt is resumed within its first 50 runs, on a day when all is slower by 20 deviations.
Machine another_day(double step) {
  return [=, runs_left = -1](int culprits, Dice& dice) mutable {
    if (runs_left < 0) runs_left = 2 + dice.below(50);
    if (runs_left > 0) --runs_left;
    return (runs_left == 0 ? 20 : 0) + step * culprits + dice.normal();
  };
}

Machine failing(double rate_before, double rate_after) {
  return [=](int culprits, Dice& dice) {
    return double(dice.chance(culprits > 0 ? rate_after : rate_before));
  };
}

}  // namespace

const std::vector<Scenario>& scenarios() {
  constexpr Target hard{0.85, 0.05};
  constexpr Target nothing_named{0, 0.01};
  static const std::vector<Scenario> all{
      {"step-3", 1, gaussian(3), {0.98, 0.02, 35}},
      {"step-2", 1, gaussian(2), {0.97, 0.02, 60}},
      {"step-1", 1, gaussian(1), {0.90, 0.02, 220}},
      {"outliers", 1, outliers(2), hard},
      {"two-modes", 1, two_modes(2), hard},
      {"new-mode", 1, new_mode(0.25), hard},
      {"rare-mode", 1, new_mode(0.1), {0.4, 0.05}},
      {"scattered", 1, scattered, hard},
      {"drift", 1, drifting(2), hard},
      {"busy-spells", 1, busy_spells(2), hard},
      {"another-day", 1, another_day(2), hard},
      {"flaky-0-30", 1, failing(0, 0.3), hard},
      {"flaky-10-60", 1, failing(0.1, 0.6), hard},
      {"always-fails", 1, failing(0, 1), hard},
      {"two-culprits", 2, gaussian(3), hard},
      {"two-with-drift", 2, drifting(3), hard},
      {"slow-builds", 1, gaussian(2), hard, 20},
      {"mended", 1, gaussian(3), hard, 0, true},
      {"none", 0, gaussian(0), nothing_named},
      {"none-outliers", 0, outliers(0), nothing_named},
      {"none-two-modes", 0, two_modes(0), nothing_named},
      {"none-drift", 0, drifting(0), nothing_named},
      {"none-busy-spells", 0, busy_spells(0), nothing_named},
      {"none-flaky", 0, failing(0.3, 0.3), nothing_named},
  };
  return all;
}

}  // namespace lockstep::bisect
