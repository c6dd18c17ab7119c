#include "harness/gate/benchmark/simulation.hpp"

#include "harness/gate/runs/seeds.hpp"

namespace lockstep::gate {
namespace {

constexpr int curve_steps = 100;
constexpr int step_of_drop = 60;

/// The standard library's distributions differ between its versions, so these are written out.
double uniform_from(Draws& draws) { return (double(draws() >> 11) + 0.5) * 0x1p-53; }

double gaussian_from(Draws& draws) {
  const double radius = std::sqrt(-2 * std::log(uniform_from(draws)));
  return radius * std::cos(2 * std::numbers::pi * uniform_from(draws));
}

auto gaussian_noise(double deviation) {
  return [=](Draws& draws) { return deviation * gaussian_from(draws); };
}

auto student_noise(int freedom) {
  return [=](Draws& draws) {
    double squares = 0;
    for (int i = 0; i < freedom; ++i) squares += std::pow(gaussian_from(draws), 2);
    return 0.005 * gaussian_from(draws) / std::sqrt(squares / freedom);
  };
}

auto two_modes(double share, double gap) {
  return [=](Draws& draws) {
    const double mode = uniform_from(draws) < share ? -gap : 0;
    return mode + 0.005 * gaussian_from(draws);
  };
}

double busy_spells(Draws& draws) {
  const double delay = uniform_from(draws) < 0.2 ? 3 * uniform_from(draws) : 0;
  return delay + 0.03 * gaussian_from(draws);
}

SeedRun simulated_run(const Scenario& scenario, uint64_t stream, int seed, double drop) {
  Draws draws(stream * 1000 + uint64_t(seed));
  if (scenario.is_time) return {{{.value = (1 + drop) * std::exp(scenario.noise(draws))}}};
  double level = 0.9 + scenario.noise(draws);
  if (scenario.ruined > 0) {
    drop = uniform_from(draws) < scenario.ruined ? drop / scenario.ruined : 0;
  }
  if (!scenario.is_curve) return {{{.value = level - drop}}};
  bisect::Curve curve;
  for (int step = 0; step < curve_steps; ++step) {
    if (step == step_of_drop) level -= drop;
    curve.steps.push_back(step);
    curve.values.push_back(level + 0.01 * gaussian_from(draws));
  }
  return {{{.value = curve.end(), .curve = curve}}};
}

}  // namespace

const std::vector<Scenario>& gate_scenarios() {
  static const std::vector<Scenario> all{
      {"The same random numbers", gaussian_noise(0.02), false},
      {"The same; a quarter of the seeds bear the drop", gaussian_noise(0.005), false, 0.25},
      {"Gaussian, 0.002", gaussian_noise(0.002)},
      {"Gaussian, 0.005", gaussian_noise(0.005)},
      {"Gaussian, 0.01", gaussian_noise(0.01)},
      {"Gaussian, 0.015", gaussian_noise(0.015)},
      {.name = "Gaussian, 0.05, so the minimum is 0.025",
       .noise = gaussian_noise(0.05),
       .minimum = 0.025},
      {"Student's, 3 degrees", student_noise(3)},
      {"Student's, 2 degrees", student_noise(2)},
      {"Cauchy", student_noise(1)},
      {"A twentieth are 0.5 lower", two_modes(0.05, 0.5)},
      {"A fifth are 0.05 lower", two_modes(0.2, 0.05)},
      {"Half are 0.03 lower", two_modes(0.5, 0.03)},
      {"Half are 0.1 lower", two_modes(0.5, 0.1)},
      {.name = "A curve; Gaussian, 0.005", .noise = gaussian_noise(0.005), .is_curve = true},
      {.name = "A curve; a fifth are 0.05 lower", .noise = two_modes(0.2, 0.05), .is_curve = true},
      {.name = "A time, within 3%",
       .noise = gaussian_noise(0.03),
       .minimum = 0.05,
       .is_time = true},
      {.name = "A time, within 10%",
       .noise = gaussian_noise(0.1),
       .minimum = 0.05,
       .is_time = true},
      {.name = "A time, within 3%; a fifth take up to 20 times as long",
       .noise = busy_spells,
       .minimum = 0.05,
       .is_time = true},
      {.name = "20 seeds at most; Gaussian, 0.005",
       .noise = gaussian_noise(0.005),
       .most_seeds = 20},
      {.name = "20 seeds at most; Student's, 3 degrees",
       .noise = student_noise(3),
       .most_seeds = 20}};
  return all;
}

GateScore simulate_gates(const Scenario& scenario, double drop, int gates, int first_seed) {
  SeedPlan plan{goals_of({.maximize = {"json:out.json#/accuracy"}})};
  if (scenario.is_time) plan.goals = goals_of({.minimize = {"time"}});
  if (scenario.most_seeds > 0) plan.most_seeds = scenario.most_seeds;
  GateScore score;
  std::vector<double> step_errors;
  for (int gate = first_seed; gate < first_seed + gates; ++gate) {
    const uint64_t stream = 2 * uint64_t(gate);
    const SeedReport report = compare_seeds(
        plan, [&](int seed) { return simulated_run(scenario, stream, seed, 0); },
        [&](int seed) { return simulated_run(scenario, stream + scenario.reseeds, seed, drop); });
    const Comparison& comparison = report.verdicts[0].comparison;
    score.passed += double(comparison.state == State::passed) / gates;
    score.failed += double(comparison.state == State::failed) / gates;
    score.runs += double(report.base.size() + report.head.size()) / gates;
    if (comparison.step) step_errors.push_back(std::abs(*comparison.step - step_of_drop));
  }
  score.step_error = median(step_errors);
  return score;
}

}  // namespace lockstep::gate
