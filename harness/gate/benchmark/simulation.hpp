// Gates on made-up trainings, judged by the command's own loop with its defaults.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

namespace lockstep::gate {

using Draws = std::mt19937_64;

struct Scenario {
  std::string name;
  std::function<double(Draws&)> noise;
  bool reseeds = true;    ///< The head draws other random numbers.
  double ruined = 0;      ///< The drop falls on this share of the seeds, if not on all.
  bool is_curve = false;  ///< Of 100 steps, each with noise of its own. The drop begins at step 60.
  int most_seeds = 0;     ///< If not the default.
  /// By default it is 1% of the accuracy, which is 0.9, or half of its deviation if that is more.
  double minimum = 0.009;
  bool is_time =
      false;  ///< The noise is that of its logarithm, and the drop a share by which it rises.
};

const std::vector<Scenario>& gate_scenarios();

struct GateScore {
  double passed = 0;  ///< A share of the gates.
  double failed = 0;
  double runs = 0;        ///< The mean of both sides together.
  double step_error = 0;  ///< The median distance of a curve's parting step from the true one.
};

/// The head's mean is lower by `drop`.
GateScore simulate_gates(const Scenario& scenario, double drop, int gates, int first_seed = 1);

}  // namespace lockstep::gate
