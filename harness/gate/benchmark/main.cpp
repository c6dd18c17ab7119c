// Scores the gate on simulated trainings, and exits 1 if it misses a target.

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>

#include "harness/gate/benchmark/simulation.hpp"

int main(int argc, char** argv) {
  using namespace lockstep::gate;
  const auto argument = [&](int index, int otherwise) {
    return index < argc ? int(std::strtol(argv[index], nullptr, 10)) : otherwise;
  };
  const int gates = argument(1, 1000);
  const int first_seed = argument(2, 1);
  if (argc > 3 || gates < 1 || first_seed < 1) {
    std::fputs("usage: gate_benchmark [GATES [FIRST_SEED]]\n", stderr);
    return 2;
  }
  fmt::print("{:<56}{:<24}{}\n{:<56}{}\n", "", "unchanged", "lower by twice the minimum", "noise",
             "passed  failed   runs   failed  passed   runs  target");
  bool all_met = true;
  for (const Scenario& scenario : gate_scenarios()) {
    const GateScore same = simulate_gates(scenario, 0, gates, first_seed);
    const GateScore worse = simulate_gates(scenario, 2 * scenario.minimum, gates, first_seed);
    const bool met = same.failed <= 0.01 && same.passed >= 0.95 && worse.failed >= 0.95;
    all_met &= met;
    fmt::print("{:<55}{:6.1f}% {:6.1f}% {:6.1f}  {:6.1f}% {:6.1f}% {:6.1f}  {}{}\n", scenario.name,
               100 * same.passed, 100 * same.failed, same.runs, 100 * worse.failed,
               100 * worse.passed, worse.runs, met ? "met" : "MISSED",
               scenario.is_curve ? fmt::format("; the step is off by {}", worse.step_error) : "");
    std::fflush(stdout);
  }
  return all_met ? 0 : 1;
}
