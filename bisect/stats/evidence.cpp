#include "bisect/stats/evidence.hpp"

#include <algorithm>

#include "bisect/stats/level_model.hpp"
#include "bisect/stats/numbers.hpp"
#include "bisect/stats/rate_model.hpp"

namespace lockstep::bisect {
namespace {

std::vector<double> values_of(const std::vector<Sample>& samples) {
  std::vector<double> values(samples.size());
  std::ranges::transform(samples, values.begin(), &Sample::value);
  return values;
}

/// It does not look at the sites, so it cannot favour a split.
std::vector<Sample> without_outliers(std::vector<Sample> samples) {
  const Interval usual = usual_range(values_of(samples));
  std::erase_if(samples, [&](const Sample& sample) { return !usual.contains(sample.value); });
  return samples;
}

/// Among all thresholds, the one that sets a few slow runs apart gets too little weight. So far
/// outliers, if there are any, are also counted on their own. This too ignores the sites.
std::vector<double> weigh_rates_and_tail(std::vector<Sample> samples,
                                         const std::vector<Split>& splits) {
  std::vector<double> rates = weigh_rates(samples, splits);
  const Interval usual = usual_range(values_of(samples));
  const double far = usual.high + (usual.high - usual.low) / 2;
  if (std::ranges::max(samples, {}, &Sample::value).value <= far) return rates;
  for (Sample& sample : samples) sample.value = sample.value > far ? 1 : 0;
  const std::vector<double> tail = weigh_rates(samples, splits);
  for (size_t i = 0; i < rates.size(); ++i) rates[i] = log_sum(rates[i], tail[i]) - std::log(2.0);
  return rates;
}

}  // namespace

double Evidence::total() const { return log_sum(steady, drifting); }

std::vector<Evidence> weigh(const std::vector<Sample>& samples, const std::vector<Split>& splits) {
  std::vector<Evidence> evidence(splits.size());
  // A bell curve says nothing true about passes and failures.
  if (!has_three_values(values_of(samples))) {
    const std::vector<double> rates = weigh_rates(samples, splits);
    for (size_t i = 0; i < splits.size(); ++i) evidence[i] = {rates[i], log_zero};
    return evidence;
  }

  const std::vector<double> rates = weigh_rates_and_tail(samples, splits);
  const LevelFit all = weigh_levels(samples, splits);
  const std::vector<Sample> usual = without_outliers(samples);
  const bool differs = usual.size() < samples.size() && has_three_values(values_of(usual));
  const LevelFit trimmed = differs ? weigh_levels(usual, splits) : all;
  const double log_third = -std::log(3.0);
  for (size_t i = 0; i < splits.size(); ++i) {
    // Rates know nothing of drift and would take it for a step, so they count only if there is
    // none.
    const double levels = log_sum(all.splits[i].steady, trimmed.splits[i].steady);
    evidence[i] = {log_third + log_sum(levels, rates[i] + trimmed.log_steady),
                   log_third + log_sum(all.splits[i].drifting, trimmed.splits[i].drifting)};
  }
  return evidence;
}

}  // namespace lockstep::bisect
