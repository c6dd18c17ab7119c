// Each fault leaves a signature, at any size and under rounding noise.

#include "harness/compare/diagnose.hpp"

#include <bit>

#include "harness/tests/support.hpp"

namespace lockstep {
namespace {

using Values = Array<double>;
/// The actual value at a position, given the expected tensor.
using Change = std::function<double(const Values& expected, const Shape& at, int64_t flat)>;

Diagnosis diagnosis_of(const Shape& shape, const Change& change, const Shape& actual_shape = {}) {
  Random random(7, 0);
  Values expected(shape);
  for (double& value : expected.values) value = float(random.normal());
  Values actual(actual_shape.empty() ? shape : actual_shape);
  for (int64_t i = 0; i < actual.count(); ++i) {
    actual[i] = change(expected, position_of(i, actual.shape), i);
  }
  for (double& value : expected.values) value += 1e-7 * random.normal();
  return diagnose(expected, actual, std::vector<double>(expected.count(), 1e-5));
}

#define CHANGE(value)                                                    \
  []([[maybe_unused]] const Values& e, [[maybe_unused]] const Shape& at, \
     [[maybe_unused]] int64_t i) -> double { return (value); }

double noise(int64_t i) { return Random(uint32_t(i), 1).normal(); }

bool on_edge(const Values& e, const Shape& at, size_t axis) {
  return at[axis] == 0 || at[axis] + 1 == e.shape[axis];
}

double two_halves(const Values& e, int64_t i) {
  if (2 * i + 1 >= e.count()) return 0;
  float both = 0;
  info(DType::f16).encode({&e[2 * i], 2}, &both);
  return both;
}

double reversed_bytes(double value) {
  return std::bit_cast<float>(__builtin_bswap32(std::bit_cast<uint32_t>(float(value))));
}

const std::vector<std::pair<std::string, Change>> faults{
    {"scale: every element is 0.9 times", CHANGE(0.9 * e[i])},
    {"scale: every element is 1 + 0.0001 times", CHANGE(1.0001 * e[i])},
    {"scale: each slice along axis 3", CHANGE(e[i] * double(1 + at[3]))},
    {"offset: every element is off by -0.02", CHANGE(e[i] - 0.02)},
    {"offset: each slice along axis 1", CHANGE(e[i] + noise(at[1]))},
    {"layout: the values are the expected ones with the axes in the order [0,1,3,2]",
     CHANGE(e(at[0], at[1], (at[2] * e.shape[3] + at[3]) % e.shape[2],
              (at[2] * e.shape[3] + at[3]) / e.shape[2]))},
    {"row-order: the slices along axis 0 are the expected ones in the order [1,2,0]",
     CHANGE(e((at[0] + 1) % 3, at[1], at[2], at[3]))},
    {"row-order: the slices along axis 1 are the expected ones in reverse order",
     CHANGE(e(at[0], e.shape[1] - 1 - at[1], at[2], at[3]))},
    {"reinterpreted: the bytes are those of the expected values in f16, read as f32",
     CHANGE(two_halves(e, i))},
    {"reinterpreted: the values are the expected f32 ones with their bytes reversed",
     CHANGE(reversed_bytes(e[i]))},
    {"non-finite: 1 of", CHANGE(i == 700 ? std::nan("") : e[i])},
    {"tail: 5 of", CHANGE(i + 5 >= e.count() ? noise(i) : e[i])},
    {"tail: ", CHANGE(at[3] + 2 >= e.shape[3] ? 0 : e[i])},
    {"border: ", CHANGE(e[i] + (on_edge(e, at, 2) || on_edge(e, at, 3) ? noise(i) : 0))},
    {"border: ", CHANGE(e[i] + (on_edge(e, at, 1) || on_edge(e, at, 2) ? noise(i) : 0))},
    {"zeros: all", CHANGE(0)},
    {"zeros: ", CHANGE(std::max(e[i], 0.0))},
    {"precision: every actual value fits in bf16", CHANGE(round_to(DType::bf16, e[i]))},
    {"precision: the errors are spread like rounding", CHANGE(e[i] + 3e-4 * noise(i))},
    // None of these may be taken for a neighbouring signature.
    {"unknown: 1 of", CHANGE(i == 700 ? 0 : e[i])},
    {"unknown: ", CHANGE(noise(i))},
    {"unknown: ", CHANGE(2 * e[i] + 1)},
    {"unknown: ", CHANGE(at[1] == 2 ? noise(i) : e[i])},
    {"unknown: the relative error is only", CHANGE(e[i] + 3e-4 * std::sin(3 * e[i]))},
};

TEST(Diagnose, NamesEachSignature) {
  for (const auto& [headline, change] : faults) {
    EXPECT_THAT(diagnosis_of({3, 6, 8, 9}, change).headline(), testing::StartsWith(headline));
  }
}

TEST(Diagnose, NamesThemFromASampleOfALargeTensor) {
  for (const size_t fault : {4, 5, 6, 10, 11, 13, 19}) {
    const auto& [headline, change] = faults[fault];
    EXPECT_THAT(diagnosis_of({3, 16, 64, 48}, change).headline(), testing::StartsWith(headline));
  }
}

TEST(Diagnose, ExplainsAnotherShape) {
  EXPECT_EQ(diagnosis_of({2, 3, 5}, CHANGE(e(at[0], at[2], at[1])), {2, 5, 3}).headline(),
            "layout: the shape is [2,5,3], not [2,3,5], and the values are the expected ones with "
            "the axes in the order [0,2,1]");
  EXPECT_THAT(diagnosis_of({2, 3, 5}, CHANGE(e[i]), {30}).headline(),
              HasSubstr("layout: the shape is [30], not [2,3,5], and the values agree"));
  EXPECT_EQ(diagnosis_of({64}, CHANGE(two_halves(e, i)), {32}).cause, Cause::reinterpreted);
  EXPECT_EQ(diagnosis_of({2, 3, 5}, CHANGE(e[i]), {1, 3, 5}).cause, Cause::unknown);
}

TEST(Diagnose, TwoExamplesOfABatchAreNoBorder) {
  EXPECT_EQ(diagnosis_of({4, 19}, CHANGE(e[i] + on_edge(e, at, 0) * noise(i))).cause,
            Cause::unknown);
  const Change frame = CHANGE(e[i] + (on_edge(e, at, 0) || on_edge(e, at, 1)) * noise(i));
  EXPECT_EQ(diagnosis_of({9, 19}, frame).cause, Cause::border);
}

TEST(Diagnose, DoesNotGuessFromOneNumber) {
  EXPECT_EQ(diagnosis_of({1}, CHANGE(2 * e[i])).cause, Cause::unknown);
}

}  // namespace
}  // namespace lockstep
