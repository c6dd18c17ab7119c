#include "engine/train/regression.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/base/hash.hpp"
#include "engine/core/random.hpp"

namespace lockstep {

bool errors_are_larger(const RegressionErrors& then, const RegressionErrors& now, double chance) {
  std::vector<double> pool = now.sizes;
  pool.insert(pool.end(), then.sizes.begin(), then.sizes.end());
  // Short of the sum by its rounding, so that the same errors in another order count as a tie.
  const double found = std::accumulate(now.sizes.begin(), now.sizes.end(), 0.0) * (1 - 1e-9);
  constexpr int most_as_large = 10;
  int as_large = 0;
  Random random(0, stream_named("errors"));
  for (int64_t draws = std::lround(most_as_large / chance); draws > 0; --draws) {
    double sum = 0;
    for (int64_t i = 0; i < std::ssize(now.sizes); ++i) {
      std::swap(pool[i], pool[i + random.below(std::ssize(pool) - i)]);
      sum += pool[i];
    }
    if (sum >= found && ++as_large == most_as_large) return false;
  }
  return true;
}

std::vector<Moments> RegressionScore::by_label(const std::vector<double>& values) const {
  return moments_by_feature({{std::ssize(values)}, values}, labels_, 1);
}

double RegressionScore::r_squared() const {
  const std::vector<Moments> truth = by_label(truth_);
  const std::vector<Moments> squares = by_label(squares_);
  double unexplained = 0;
  for (int64_t i = 0; i < labels_; ++i) {
    // A label that never varies here is held to its variance in training, which was made 1.
    unexplained += squares[i].mean / (truth[i].deviation > 0 ? std::pow(truth[i].deviation, 2) : 1);
  }
  return 1 - unexplained / double(labels_);
}

RegressionErrors RegressionScore::errors(std::span<const Moments> targets) const {
  RegressionErrors errors;
  const std::vector<Moments> squares = by_label(squares_);
  for (size_t i = 0; i < squares.size(); ++i) {
    const double unit = i < targets.size() && targets[i].deviation > 0 ? targets[i].deviation : 1;
    errors.mean_square += squares[i].mean / double(labels_);
    errors.rmse += unit * unit * squares[i].mean / double(labels_);
  }
  errors.rmse = std::sqrt(errors.rmse);
  std::vector<double> examples(squares_.size() / labels_);
  for (size_t i = 0; i < squares_.size(); ++i) examples[i / labels_] += squares_[i];
  std::ranges::sort(examples);
  const size_t kept = std::min<size_t>(examples.size(), 2048);
  for (size_t i = 0; i < kept; ++i) {
    const size_t middle = (2 * i + 1) * examples.size() / (2 * kept);
    errors.sizes.push_back(std::sqrt(examples[middle] / double(labels_)));
  }
  return errors;
}

}  // namespace lockstep
