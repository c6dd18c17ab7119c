#include "bisect/stats/level_model.hpp"

#include <algorithm>
#include <array>

#include "bisect/stats/numbers.hpp"

namespace lockstep::bisect {
namespace {

/// Variances are in units of the noise's variance.
struct Prior {
  double variance;
  double weight;
};
constexpr std::array drifts_per_run{Prior{0, 0.85}, Prior{0.01, 0.06}, Prior{0.1, 0.06},
                                    Prior{1, 0.03}};
constexpr std::array steps{Prior{9, 0.8}, Prior{200, 0.2}};

/// A Kalman filter for the level. Its gains do not depend on the values, so one serves every
/// series.
class LevelFilter {
 public:
  LevelFilter(const std::vector<Sample>& samples, double drift) : gains_(samples.size(), 1.0) {
    double uncertainty = 1;
    for (size_t i = 1; i < samples.size(); ++i) {
      uncertainty += drift * (samples[i].time - samples[i - 1].time);
      log_determinant_ += std::log1p(uncertainty);
      gains_[i] = uncertainty /= 1 + uncertainty;
    }
  }

  double log_determinant() const { return log_determinant_; }
  /// How far the level moves toward sample i. Its surprise has the variance 1 / (1 - gain).
  double gain(size_t i) const { return gains_[i]; }

 private:
  std::vector<double> gains_;
  double log_determinant_ = 0;
};

/// Products of the surprises in the values (y) and in each split's indicator (x).
struct Sums {
  double yy = 0;
  std::vector<double> xy;
  std::vector<double> xx;
};

/// `after[site]` holds that site's indicator in every split, so that the inner loop vectorises.
Sums sum_surprises(const std::vector<Sample>& samples, const LevelFilter& filter,
                   const std::vector<std::vector<double>>& after) {
  const size_t count = after[0].size();
  Sums sums{0, std::vector<double>(count), std::vector<double>(count)};
  const auto [lowest, highest] = std::ranges::minmax(samples, {}, &Sample::value);
  double y_level = 0;
  std::vector<double> x_levels(count);
  for (size_t i = 0; i < samples.size(); ++i) {
    const double gain = filter.gain(i);
    // The unit cancels out, and this one can neither overflow nor vanish when squared.
    const double y = (samples[i].value - lowest.value) / (highest.value - lowest.value) - y_level;
    y_level += gain * y;
    sums.yy += (1 - gain) * y * y;
    const std::vector<double>& indicators = after[samples[i].site];
    for (size_t split = 0; split < count; ++split) {
      const double x = indicators[split] - x_levels[split];
      x_levels[split] += gain * x;
      sums.xy[split] += (1 - gain) * x * y;
      sums.xx[split] += (1 - gain) * x * x;
    }
  }
  return sums;
}

double log_bayes_factor(double yy, double xy, double xx, double freedom) {
  double factor = log_zero;
  for (const Prior& step : steps) {
    const double precision = xx + 1 / step.variance;
    const double unexplained = yy - xy * xy / precision;
    factor = log_sum(factor, std::log(step.weight / std::sqrt(step.variance * precision)) -
                                 freedom / 2 * std::log(unexplained / yy));
  }
  const double precision = xx + 1 / steps[0].variance;
  return upward_only(factor, xy * std::sqrt(freedom / (yy * precision - xy * xy)));
}

}  // namespace

LevelFit weigh_levels(const std::vector<Sample>& samples, const std::vector<Split>& splits) {
  std::vector<std::vector<double>> after(splits[0].size());
  for (size_t site = 0; site < after.size(); ++site) {
    after[site].reserve(splits.size());
    for (const Split& split : splits) after[site].push_back(split[site]);
  }

  const double freedom = double(samples.size()) - 1;
  LevelFit fit{std::vector(splits.size(), Evidence{log_zero, log_zero}), 0};
  double no_step = log_zero;
  for (const Prior& drift : drifts_per_run) {
    const LevelFilter filter(samples, drift.variance);
    const Sums sums = sum_surprises(samples, filter, after);
    const double likelihood =
        std::log(drift.weight) - filter.log_determinant() / 2 - freedom / 2 * std::log(sums.yy);
    no_step = log_sum(no_step, likelihood);
    if (drift.variance == 0) fit.log_steady = likelihood;
    for (size_t i = 0; i < splits.size(); ++i) {
      double& part = drift.variance == 0 ? fit.splits[i].steady : fit.splits[i].drifting;
      part = log_sum(part, likelihood + log_bayes_factor(sums.yy, sums.xy[i], sums.xx[i], freedom));
    }
  }
  fit.log_steady -= no_step;
  for (Evidence& split : fit.splits) split = {split.steady - no_step, split.drifting - no_step};
  return fit;
}

}  // namespace lockstep::bisect
