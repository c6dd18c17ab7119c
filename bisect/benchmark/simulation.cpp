#include "bisect/benchmark/simulation.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <set>

namespace lockstep::bisect {
namespace {

constexpr int suspects = 256;

Score hunt_once(const Scenario& scenario, const History& history, uint64_t seed) {
  Dice dice(seed);
  std::set<int> culprits;
  while (std::ssize(culprits) < scenario.culprits) culprits.insert(1 + dice.below(suspects));
  int fix = 0;
  int first_break = 0;
  if (scenario.broke_before) {
    first_break = 1 + dice.below(suspects / 4);
    culprits = {suspects - dice.below(suspects / 4)};
    fix = (first_break + 2 * *culprits.begin()) / 3;
  }
  const double sign = dice.chance(0.5) ? 1 : -1;
  const Machine machine = scenario.machine;

  Score score;
  Hunt hunt(history, 0, suspects, Worse::unknown, uint64_t(dice.below(1 << 30)));
  while (const std::optional<Step> step = hunt.next()) {
    if (hunt.runs().size() == default_max_runs) break;
    const auto contained = int(std::distance(culprits.begin(), culprits.upper_bound(step->commit)));
    const bool broken_before = step->commit >= first_break && step->commit < fix;
    const bool builds = !hunt.runs().tried(step->commit);
    score.builds += builds && !hunt.rechecking();
    ++(hunt.rechecking() ? score.rechecks : score.runs);
    hunt.record({.step = *step,
                 .value = sign * machine(contained + broken_before, dice),
                 .seconds = 1,
                 .build_seconds = builds ? scenario.build_cost : 0});
  }

  const Findings findings = hunt.findings();
  std::set<int> named;
  for (const Culprit& culprit : findings.culprits) named.insert(culprit.commit);
  score.right = named == culprits && findings.verdict != Verdict::inconclusive;
  score.wrong = !std::ranges::includes(culprits, named);
  score.missed = !culprits.empty() && findings.verdict == Verdict::no_regression;
  return score;
}

}  // namespace

double Dice::uniform() { return double(engine_() >> 11) * 0x1p-53; }

double Dice::normal() {
  const double radius = std::sqrt(-2 * std::log(1 - uniform()));
  return radius * std::cos(2 * std::numbers::pi * uniform());
}

bool Score::meets(const Target& target) const {
  return right >= target.least_right && wrong < target.most_wrong &&
         runs <= target.most_runs.value_or(runs);
}

Score simulate(const Scenario& scenario, int hunts, uint64_t first_seed) {
  History history;
  history.add({});
  for (int parent = 0; parent < suspects; ++parent) history.add({parent});
  constexpr std::array members{&Score::right, &Score::wrong,  &Score::missed,
                               &Score::runs,  &Score::builds, &Score::rechecks};
  Score total;
  for (int i = 0; i < hunts; ++i) {
    const Score one = hunt_once(scenario, history, first_seed + i);
    for (const auto member : members) total.*member += one.*member;
  }
  for (const auto member : members) total.*member /= hunts;
  return total;
}

}  // namespace lockstep::bisect
