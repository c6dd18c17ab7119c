#include "bisect/stats/seeds.hpp"

#include <algorithm>
#include <array>

#include "bisect/stats/numbers.hpp"

namespace lockstep::bisect {
namespace {

using BySeed = std::vector<double>;

/// The chance of passing a change of twice the minimum.
constexpr double miss_rate = 0.02;

BySeed differences_of(const BySeed& before, const BySeed& after) {
  BySeed differences(before.size());
  std::ranges::transform(after, before, differences.begin(), std::minus());
  return differences;
}

/// The deviation within a cluster of values, from the lower quartile of their distances. Unlike the
/// median deviation, it does not take the gap between two equal modes for noise.
double deviation_within_modes(const BySeed& values) {
  BySeed distances;
  for (size_t i = 0; i < values.size(); ++i) {
    for (size_t j = 0; j < i; ++j) distances.push_back(std::abs(values[i] - values[j]));
  }
  const auto quartile = distances.begin() + std::ssize(distances) / 4;
  std::ranges::nth_element(distances, quartile);
  constexpr double deviations_per_quartile = 2.219;
  return deviations_per_quartile * *quartile;
}

double plain_deviation(const BySeed& values) {
  return estimate_mean(values).error * std::sqrt(values.size());
}

/// How much a seed moves the metric, as far as the pairing does not cancel it. The head's own
/// scatter cannot add to it, or an unsteady head would excuse itself.
double noise_of(const BySeed& before, const BySeed& differences, double deviation(const BySeed&)) {
  return std::min(deviation(before), deviation(differences) / std::sqrt(2));
}

/// The most that a stake of 1 has grown by betting, seed after seed, that the value is positive. If
/// its sign is a toss, the chance of ever reaching N is at most 1 in N, whatever the noise.
///
/// The stake is divided among bets of many sizes from `unit` on. One kind puts more on a larger
/// value, and so finds a few ruined seeds. The other lets large ones go by, and so sees a small
/// shift through outliers and a second mode.
double winnings(const BySeed& values, double unit) {
  constexpr int sizes = 9;
  constexpr double share_of_next = 0.7;
  constexpr double most_at_risk = 0.9;
  std::array<std::array<double, 2>, sizes> stakes{};
  double share = (1 - share_of_next) / (1 - std::pow(share_of_next, sizes)) / 2;
  for (auto& pair : stakes) {
    pair = {share, share};
    share *= share_of_next;
  }
  double most = 1;
  for (const double value : values) {
    double x = value / unit;
    double total = 0;
    for (auto& [rising, fading] : stakes) {
      rising *= 1 + most_at_risk * std::tanh(x);
      fading *= 1 + most_at_risk * 2 * x / (1 + x * x);
      total += rising + fading;
      x /= 2;
    }
    most = std::max(most, total);
  }
  return most;
}

/// Bets need ten seeds or so. Student's test ends a plain case sooner, and serves a short series.
bool is_significant(const BySeed& differences, double unit, const SeedRule& rule) {
  const Estimate change = estimate_mean(differences);
  // With fewer, a metric of two outcomes would too often fall the same way each time.
  const bool is_early = change.count >= 5 && change.count <= 8;
  return winnings(differences, unit) * 0.6 * rule.alarm >= 1 ||
         (is_early && change.size > change.margin(0.1 / 4 * rule.alarm)) ||
         (rule.is_last && change.size > change.margin(0.3 * rule.alarm));
}

/// With no seeds left, a change that is within the noise need only be under twice the `reach`.
bool settles_for(const Estimate& change, double minimum, double reach, double chance) {
  return change.size <= std::max(minimum, change.margin(0.005)) &&
         change.size + change.margin(chance) < 2 * std::max(minimum, reach);
}

bool usual_seed_passes(const BySeed& differences, double minimum, double noise,
                       const SeedRule& rule) {
  BySeed room = differences;
  for (double& value : room) value = 2 * minimum - value;
  if (median(differences) <= minimum && winnings(room, 2 * minimum) * miss_rate >= 1) return true;
  return rule.is_last && settles_for(estimate_mean(differences, differences.size() > 5 ? 0.2 : 0),
                                     minimum, noise, 0.01);
}

/// With its worst value lowered to the next.
BySeed without_stray(BySeed values) {
  BySeed sorted = values;
  std::ranges::sort(sorted);
  *std::ranges::max_element(values) = sorted[sorted.size() - 2];
  return values;
}

}  // namespace

SeedVerdict judge_seeds(const BySeed& before, const BySeed& after, const SeedRule& rule) {
  const BySeed differences = differences_of(before, after);
  if (differences.size() < 2) return {.detectable = std::numeric_limits<double>::infinity()};
  const Estimate change = estimate_mean(differences);
  // A pass then says that any loss is less than what another seed does.
  const double noise =
      std::min(rule.most_noise, noise_of(before, differences, deviation_within_modes));
  const double minimum = std::max(rule.minimum, noise / 2);
  SeedVerdict verdict{
      .change = change,
      .detectable = std::max(rule.minimum, change.margin(rule.alarm)) + change.margin(0.1)};
  if (std::max(change.size, median(differences)) > rule.minimum &&
      is_significant(differences, 2 * minimum, rule)) {
    verdict.outcome = Outcome::fail;
    return verdict;
  }
  if (change.count < seeds_to_pass && !rule.is_last) return verdict;

  // Outliers and modes blur the mean however many seeds there are, but it alone shows ruined ones.
  const double scatter = noise_of(before, differences, plain_deviation);
  const double of_mean = std::max(minimum, scatter / 2);
  // Where most seeds give what they did, one that is far worse is a sign of more to come.
  const bool is_ruled_out = draw_alike(before, after)
                                ? change.size + change.margin(0.01) < of_mean
                                : change.size + change.margin(0.05) < 2 * of_mean;
  const bool mean_passes = rule.is_last ? settles_for(change, of_mean, scatter, 0.05)
                                        : change.size <= of_mean && is_ruled_out;
  if (mean_passes && usual_seed_passes(differences, minimum, noise, rule)) {
    verdict.outcome = Outcome::pass;
    verdict.detectable = std::max(of_mean, change.size) + change.margin(0.05);
  }
  return verdict;
}

SeedVerdict judge_without_strays(const BySeed& before, const BySeed& after, const SeedRule& rule) {
  const SeedVerdict whole = judge_seeds(before, after, rule);
  if (whole.outcome != Outcome::inconclusive || !rule.is_last ||
      whole.change.count < seeds_to_pass) {
    return whole;
  }
  const SeedVerdict rest = judge_seeds(without_stray(before), without_stray(after), rule);
  if (rest.outcome != Outcome::pass) return whole;
  return {Outcome::pass, whole.change, std::max(rest.detectable, whole.detectable)};
}

bool draw_alike(const BySeed& before, const BySeed& after) {
  BySeed moves = differences_of(before, after);
  for (double& move : moves) move = std::abs(move);
  return median(moves) <= 0.1 * usual_deviation(before);
}

}  // namespace lockstep::bisect
