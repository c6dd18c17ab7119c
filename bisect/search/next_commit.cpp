#include "bisect/search/next_commit.hpp"

#include <cmath>
#include <numeric>

namespace lockstep::bisect {
namespace {

/// Broken commits come in stretches, so the chance is interpolated between those that were tried.
std::vector<double> chances_to_work(const RunLog& runs, int commits) {
  constexpr double beside_broken = 0.05;
  std::vector<double> chances(commits, 1.0);
  int previous = 0;
  for (int commit = 0; commit < commits; ++commit) {
    if (!runs.tried(commit)) continue;
    if (!runs.testable(commit)) chances[commit] = beside_broken;
    for (int between = previous + 1; between < commit; ++between) {
      chances[between] = std::lerp(chances[previous], chances[commit],
                                   double(between - previous) / (commit - previous));
    }
    previous = commit;
  }
  return chances;
}

}  // namespace

std::optional<int> next_commit(const History& history, const RunLog& runs, const Belief& belief,
                               const Posterior& posterior) {
  const std::vector<double> chances_bad = history.sum_over_ancestors(posterior.chances);
  const std::vector<double> works = chances_to_work(runs, history.size());
  // A build serves later runs as well, so its first run bears only part of the cost.
  const double cost_if_new = 1 + runs.build_cost() / 4;
  constexpr double least_doubt = 1e-3;
  std::optional<int> best;
  double best_worth = 0;
  for (int commit = 0; commit < history.size(); ++commit) {
    // For weak evidence, the information in a run is proportional to this.
    const double doubt = chances_bad[commit] * (1 - chances_bad[commit]);
    if (doubt < least_doubt || !belief.comparable(commit) || !runs.testable(commit)) continue;
    const double worth = doubt * works[commit] / (runs.tried(commit) ? 1 : cost_if_new);
    if (worth > best_worth) {
      best = commit;
      best_worth = worth;
    }
  }
  return best;
}

}  // namespace lockstep::bisect
