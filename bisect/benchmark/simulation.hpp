#pragma once

#include <functional>
#include <random>
#include <string>

#include "bisect/search/hunt.hpp"

namespace lockstep::bisect {

/// The standard distributions differ between libraries, and a seed must give one result.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  double uniform();
  double normal();
  bool chance(double probability) { return uniform() < probability; }
  int below(int limit) { return int(uniform() * limit); }

 private:
  std::mt19937_64 engine_;
};

/// Gives the value of a run of a commit that contains so many culprits. It may keep state.
using Machine = std::function<double(int culprits, Dice&)>;

/// Shares of the hunts, and the mean number of runs.
struct Target {
  double least_right = 0;
  double most_wrong = 0;
  std::optional<double> most_runs;
};

struct Scenario {
  std::string name;
  int culprits = 1;
  Machine machine;
  Target target;
  double build_cost = 0;  ///< In runs.
  /// An earlier commit broke it too, and a fix came two thirds of the way from that to the culprit.
  bool broke_before = false;
};

const std::vector<Scenario>& scenarios();

/// Shares of the hunts, and means over them.
struct Score {
  double right = 0;   ///< It named all the culprits and no other, or rightly said `no-regression`.
  double wrong = 0;   ///< It named an innocent commit.
  double missed = 0;  ///< It said `no-regression`, and there was one.
  double runs = 0;
  double builds = 0;
  double rechecks = 0;  ///< Runs after those, to check that the culprits hold at the bad end.

  bool meets(const Target& target) const;
};

/// Hunts in a line of 256 suspects, with the culprits and the worse direction drawn at random.
/// The hunt is told nothing of the scenario.
Score simulate(const Scenario& scenario, int hunts, uint64_t first_seed);

}  // namespace lockstep::bisect
