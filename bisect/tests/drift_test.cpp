#include "bisect/stats/drift.hpp"

#include <gtest/gtest.h>

#include <cmath>

namespace lockstep::bisect {
namespace {

TEST(Drift, AMeanHasStudentsMargin) {
  const Estimate estimate = estimate_mean({1, 2, 3, 4, 5});
  EXPECT_DOUBLE_EQ(estimate.size, 3);
  EXPECT_NEAR(estimate.margin(0.025), 2.7764 * std::sqrt(2.5 / 5), 1e-4);
  EXPECT_TRUE(std::isinf(estimate_mean({1}).margin(0.025)));
}

TEST(Drift, TrimmingIgnoresHowFarOutAnOutlierIs) {
  const Estimate near = estimate_mean({1, 2, 3, 4, 5}, 0.2);
  const Estimate far = estimate_mean({1, 2, 3, 4, 5000}, 0.2);
  EXPECT_DOUBLE_EQ(far.size, 3);
  EXPECT_DOUBLE_EQ(far.error, near.error);
  EXPECT_DOUBLE_EQ(far.error, std::sqrt(4.0 / (3 * 2)));
}

TEST(Drift, ALoneValueBorrowsTheOtherSidesNoise) {
  const Estimate many = estimate_mean({1, 2, 3, 4, 5});
  const Estimate change = difference(estimate_mean({10}), many);
  EXPECT_DOUBLE_EQ(change.size, -7);
  EXPECT_NEAR(change.error, std::sqrt(2.5 * (1 + 1.0 / 5)), 1e-12);
  EXPECT_DOUBLE_EQ(difference(many, many).freedom, 8);
}

TEST(Drift, ASmallSampleWithNoOutlierMayHaveBeenLucky) {
  const Estimate few = estimate_mean({1, 1});
  const Estimate many = estimate_mean({1, 1, 1, 1, 1, 1, 5, 5});
  EXPECT_NEAR(pooled_difference(few, many).error, std::sqrt(24.0 / 8 * (1.0 / 2 + 1.0 / 8)), 1e-12);
  EXPECT_GT(pooled_difference(few, many).error, 2 * difference(few, many).error);
}

TEST(Drift, NoiseThatCouldHideTwiceTheMinimumIsNoPass) {
  const auto outcome = [](double size, double error, bool significant) {
    return decide({size, error, 30}, 0.05, 0.001, significant).outcome;
  };
  EXPECT_EQ(outcome(0, 0.01, false), Outcome::pass);
  EXPECT_EQ(outcome(0.04, 0.001, true), Outcome::pass);
  EXPECT_EQ(outcome(0, 0.05, false), Outcome::inconclusive);
  EXPECT_EQ(outcome(0.06, 0.01, false), Outcome::inconclusive);
  EXPECT_EQ(outcome(0.06, 0.001, true), Outcome::fail);
}

}  // namespace
}  // namespace lockstep::bisect
