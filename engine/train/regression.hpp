// How well real-valued labels were predicted.
#pragma once

#include <span>
#include <vector>

#include "engine/train/dataset.hpp"

namespace lockstep {

struct RegressionErrors {
  double rmse = 0;         ///< In the labels' own units, over all of them.
  double mean_square = 0;  ///< Of the standardised errors, so that each label counts alike.
  /// Each example's root mean square, standardised, in order of size. Of very many, an even choice.
  std::vector<double> sizes;
};

/// Whether the errors are larger `now` than two samples of one distribution would be, but for this
/// `chance`. Errors have heavy tails, so it is a permutation test, which assumes no distribution.
bool errors_are_larger(const RegressionErrors& then, const RegressionErrors& now, double chance);

/// Gathers the standardised labels of a test set, and their finite predictions.
class RegressionScore {
 public:
  RegressionScore(int64_t examples, int64_t labels)
      : labels_(labels), truth_(examples * labels), squares_(examples * labels) {}

  /// `place` counts through the labels of each example in turn.
  void add(int64_t place, double prediction, double label) {
    truth_[place] = label;
    squares_[place] = (prediction - label) * (prediction - label);
  }

  /// The mean over an example's labels of each one's R².
  double r_squared() const;
  /// `targets` is what standardised the labels.
  RegressionErrors errors(std::span<const Moments> targets) const;

 private:
  std::vector<Moments> by_label(const std::vector<double>& values) const;

  int64_t labels_;
  std::vector<double> truth_;
  std::vector<double> squares_;
};

}  // namespace lockstep
