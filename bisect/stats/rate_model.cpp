#include "bisect/stats/rate_model.hpp"

#include <algorithm>

#include "bisect/stats/numbers.hpp"

namespace lockstep::bisect {
namespace {

/// Each rate has the prior Beta(shape, shape). Below 1, that favours "never" and "always".
constexpr double shape = 0.3;

struct Count {
  int high = 0;
  int low = 0;

  double total() const { return high + low + 2 * shape; }
  double rate() const { return (high + shape) / total(); }
  double variance() const { return rate() * (1 - rate()) / (total() + 1); }
};

/// The log probability of one sequence of high and low values, with the rate integrated out.
class Likelihood {
 public:
  explicit Likelihood(size_t most) : outcome_(most + 1), both_(most + 1) {
    for (size_t n = 0; n < most; ++n) {
      outcome_[n + 1] = outcome_[n] + std::log(double(n) + shape);
      both_[n + 1] = both_[n] + std::log(double(n) + 2 * shape);
    }
  }

  double operator()(Count count) const {
    return outcome_[count.high] + outcome_[count.low] - both_[count.high + count.low];
  }

 private:
  std::vector<double> outcome_;
  std::vector<double> both_;
};

double weigh_split(const std::vector<Sample>& sorted, const Split& split,
                   const Likelihood& likelihood) {
  Count before;
  Count after;
  for (const Sample& sample : sorted) ++(split[sample.site] ? after : before).high;
  const bool all_equal = sorted.front().value == sorted.back().value;
  double factor = log_zero;
  int thresholds = 0;
  for (size_t i = 0; i < sorted.size(); ++i) {
    Count& side = split[sorted[i].site] ? after : before;
    --side.high;
    ++side.low;
    // Equal values are evidence too, so they get a threshold above them all.
    if (i + 1 < sorted.size() ? sorted[i].value == sorted[i + 1].value : !all_equal) continue;
    ++thresholds;
    const double either_way = likelihood(before) + likelihood(after) -
                              likelihood({before.high + after.high, before.low + after.low});
    constexpr double negligible = 8;
    if (either_way < factor - negligible) continue;
    const double error = std::sqrt(before.variance() + after.variance());
    factor = log_sum(factor, upward_only(either_way, (after.rate() - before.rate()) / error));
  }
  return factor - std::log(thresholds);
}

}  // namespace

std::vector<double> weigh_rates(std::vector<Sample> samples, const std::vector<Split>& splits) {
  std::vector<double> factors(splits.size());
  if (samples.empty()) return factors;
  std::ranges::sort(samples, {}, &Sample::value);
  const Likelihood likelihood(samples.size());
  for (size_t i = 0; i < splits.size(); ++i) {
    factors[i] = weigh_split(samples, splits[i], likelihood);
  }
  return factors;
}

}  // namespace lockstep::bisect
