#include "bisect/stats/change.hpp"

#include <algorithm>

#include "bisect/stats/drift.hpp"
#include "bisect/stats/numbers.hpp"

namespace lockstep::bisect {

Change plain_change(const std::vector<Pair>& pairs) {
  const auto count = double(pairs.size());
  Change change{0, 0, std::numeric_limits<double>::infinity(), int(pairs.size())};
  int seen = 0;
  for (const Pair& pair : pairs) {
    // A running mean keeps a constant exact.
    ++seen;
    change.before += (pair.before - change.before) / seen;
    change.after += (pair.after - change.after) / seen;
  }
  if (pairs.size() < 2) return change;
  double squares = 0;
  for (const Pair& pair : pairs) squares += std::pow(pair.after - pair.before - change.size(), 2);
  change.margin = Estimate{0, std::sqrt(squares / (count - 1) / count), count - 1}.margin(0.025);
  return change;
}

Change estimate_change(const std::vector<Pair>& pairs) {
  const Change plain = plain_change(pairs);
  std::vector<double> befores(pairs.size());
  std::vector<double> afters(pairs.size());
  std::ranges::transform(pairs, befores.begin(), &Pair::before);
  std::ranges::transform(pairs, afters.begin(), &Pair::after);
  // In a flaky test the rarer outcome is the signal.
  if (!has_three_values(befores) && !has_three_values(afters)) return plain;

  const Interval usual_before = usual_range(befores);
  const Interval usual_after = usual_range(afters);
  std::vector<Pair> usual = pairs;
  std::erase_if(usual, [&](const Pair& pair) {
    return !usual_before.contains(pair.before) || !usual_after.contains(pair.after);
  });
  Change trimmed = plain_change(usual);
  trimmed.pairs = plain.pairs;
  // Trimming narrows even a bell curve a little, so it has to win by a wide lead.
  const bool clearer =
      std::abs(trimmed.size()) * plain.margin > 1.5 * std::abs(plain.size()) * trimmed.margin;
  return clearer ? trimmed : plain;
}

}  // namespace lockstep::bisect
