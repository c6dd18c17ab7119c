// How far one tensor may be off: by its type, its values and the flags.

#include <cmath>

#include "harness/diff/tests/fixture.hpp"

namespace lockstep {
namespace {

TEST_F(Diff, TheToleranceFollowsTheTypeAndTheMagnitude) {
  for (const double scale : {1e-20, 1.0, 1e20}) {
    const Tensor x = normal(1, {20, 50}, scale);
    EXPECT_EQ(pair(x, plus(x, normal(2, x.shape, 2e-6 * scale))), "pass");
    EXPECT_EQ(pair(x, plus(x, normal(2, x.shape, 1e-4 * scale))), "precision in t");
    EXPECT_EQ(pair(x, as(DType::f32, x, 1 + 1.2e-5)), "scale in t");
    EXPECT_EQ(pair(x, as(DType::bf16, x)), "pass");
    EXPECT_EQ(pair(x, as(DType::bf16, x, 1.012)), "scale in t");
  }
  const Tensor x = normal(1);
  EXPECT_EQ(pair(x, as(DType::f32, as(DType::f16, x))), "precision in t");
  EXPECT_EQ(pair(as(DType::f32, x, 1e-5), as(DType::f16, x, 1e-5)), "pass");
  EXPECT_EQ(pair(as(DType::f32, x, 1e-9), as(DType::f16, x, 1e-9)), "zeros in t");
  for (const double scale : {1e-200, 0.3, 1e200}) {
    EXPECT_EQ(pair(as(DType::f64, x, scale), as(DType::f64, x, scale * (1 + 1e-15))), "pass");
    EXPECT_NE(pair(as(DType::f64, x, scale), as(DType::f64, x, scale * (1 + 1e-9))), "pass");
  }
}

TEST_F(Diff, FindsOneWrongElementAnywhere) {
  const Tensor x = normal(1, {3, 8193});
  for (const int64_t index : {0, 8191, 8192, 24578}) {
    for (const double error : {1e-3, HUGE_VAL, std::nan("")}) {
      Tensor y = x;
      y[index] += error;
      EXPECT_NE(pair(x, y), "pass");
      EXPECT_NE(pair(y, x), "pass");
      EXPECT_THAT(last.out, HasSubstr("worst: " + to_string(position_of(index, x.shape))));
    }
  }
}

TEST_F(Diff, ALargerCorrectErrorElsewhereHidesNothing) {
  Tensor x = normal(1, {3, 8193});
  x[5] = 60;
  Tensor y = x;
  y[5] += 2e-3;
  EXPECT_EQ(pair(x, y), "pass");
  y[20000] += 5e-4;
  EXPECT_EQ(pair(x, y), "unknown in t");
}

TEST_F(Diff, AMaskHidesNothing) {
  for (const double filler : {-100.0, -1e9, -3.4e38, -HUGE_VAL}) {
    Tensor x = normal(1);
    for (int64_t i = 1; i < x.count(); i += 2) x[i] = filler;
    EXPECT_EQ(pair(x, plus(x, normal(2, x.shape, 1e-6))), "pass");
    Tensor y = x;
    y[10] += 1e-3;
    EXPECT_EQ(pair(x, y), "unknown in t") << filler;
    if (filler == -100) continue;
    x[0] = y[0] = -70;  // a real value, though as large as some fillers
    EXPECT_EQ(pair(x, y), "unknown in t") << filler;
    for (int64_t i = 0; i < x.count(); i += 2) x[i] = y[i] = 0;
    y[10] = 0.5;
    EXPECT_EQ(pair(x, y), "unknown in t") << filler;
  }
}

TEST_F(Diff, ASumOfMasksOrOneNearTheScoresHidesNothing) {
  const Tensor masks({DType::f32, {4}}, {0, -1e9, -2e9, 0});
  EXPECT_NE(pair(masks, plus(masks, {masks.type(), {100.5, 0, 0, 0}})), "pass");
  EXPECT_NE(pair(masks, as(DType::f32, masks, 1 + 4e-5)), "pass");

  Tensor scores = normal(1, {20, 50}, 30);
  for (int64_t i = 1; i < scores.count(); i += 2) scores[i] = -1000;
  scores[0] = -70;
  Tensor narrow = as(DType::f16, scores);
  EXPECT_EQ(pair(scores, narrow), "pass");
  narrow[10] += 2;
  EXPECT_NE(pair(scores, narrow), "pass");
}

TEST_F(Diff, ASoftmaxMayMagnifyTheRoundingOfLargeLogits) {
  const auto classifier = [](DType dtype, double temperature) {
    const Tensor logits({dtype, {1, 4}}, {40.015, 39.985, 0.3, -2});
    std::vector<double> shares = logits.values;
    for (double& x : shares) x = std::exp((x - 40) / temperature);
    const double sum = shares[0] + shares[1] + shares[2] + shares[3];
    return Named{{"logits", logits}, {"out", as(dtype, {{DType::f64, {1, 4}}, shares}, 1 / sum)}};
  };
  EXPECT_EQ(dumps(classifier(DType::f32, 1), classifier(DType::f16, 1)), "pass") << last.out;
  EXPECT_THAT(dumps(classifier(DType::f32, 1), classifier(DType::f16, 8)), HasSubstr("in out"));
}

TEST_F(Diff, CountsAreExactUnderAnyPrecision) {
  const TensorType two{DType::f32, {2}};
  for (const char* precision : {"f32", "tf32", "bf16"}) {
    EXPECT_NE(pair({two, {7, 500001}}, {two, {7, 500002}}, {"--precision", precision}), "pass");
  }
  EXPECT_EQ(pair({two, {512, 1000}}, {two, {512, 1004}}, {"--precision", "bf16"}), "pass");
  const TensorType scalar{DType::f64, {}};
  EXPECT_NE(pair({scalar, {500000}}, {scalar, {500001}}), "pass");
  EXPECT_EQ(pair({scalar, {0x1p28}}, {scalar, {0x1p28 + 32}}), "pass");  // an f32 loss
}

TEST_F(Diff, WholeNumbersAreExact) {
  const auto big = [&](char low) {
    return scratch.write(fmt::format("{}.npy", low),
                         npy(">i8", "1,", std::string("1234567") + low));
  };
  EXPECT_EQ(files(big('a'), big('b'), {"--rtol", "0.1"}), "unknown in a");
  EXPECT_EQ(files(big('a'), big('b'), {"--atol", "1"}), "pass");
  Tensor counts({DType::i32, {100}});
  Tensor others = counts;
  for (int i = 0; i < 100; ++i) others[i] = (counts[i] = 100 + i) + i * i % 3;
  EXPECT_EQ(pair(counts, others), "unknown in t");
  EXPECT_NE(pair({{DType::f32, {2}}, {7, 500000}}, {{DType::f32, {2}}, {7, 500001}}), "pass");
}

TEST_F(Diff, FlagsOverrideTheTolerance) {
  const Tensor x = normal(1);
  const Tensor y = as(DType::f32, as(DType::f16, x));
  EXPECT_EQ(pair(x, y, {"--precision", "tf32"}), "pass");
  EXPECT_NE(pair(x, as(DType::f32, as(DType::bf16, x, 1.01)), {"--precision", "tf32"}), "pass");
  EXPECT_EQ(pair(x, y, {"--rtol", "1e-3"}), "pass");
  EXPECT_NE(pair(x, y, {"--rtol", "1e-4"}), "pass");
  EXPECT_EQ(pair(x, y, {"--atol", "1e-3"}), "pass");
  EXPECT_NE(pair(x, as(DType::f32, x, 1 + 1e-7), {"--exact"}), "pass");
  EXPECT_EQ(pair(x, x, {"--exact", "--rtol", "1"}), "error");
}

}  // namespace
}  // namespace lockstep
