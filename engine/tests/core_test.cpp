#include <cmath>

#include "engine/base/text.hpp"
#include "engine/core/op.hpp"
#include "engine/core/random.hpp"
#include "engine/tests/support.hpp"

namespace lockstep {
namespace {

using testing::ElementsAre;

Tensor floats(Shape shape, std::vector<double> values) {
  return {{DType::f64, std::move(shape)}, std::move(values)};
}

Tensor integers(Shape shape, std::vector<double> values) {
  return {{DType::i32, std::move(shape)}, std::move(values)};
}

std::vector<double> result_of(std::string_view call, const Inputs& inputs) {
  return evaluate(parse_call(call), inputs)[0].tensor(DType::f64).values;
}

// The known-answer vectors that the generator's authors publish with Random123.
TEST(Random, PhiloxGivesThePublishedAnswers) {
  EXPECT_THAT(philox({0, 0, 0, 0}, {0, 0}),
              ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}),
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(Random, NormalHasUnitVariance) {
  Random random(1, 2);
  double total = 0;
  double squares = 0;
  for (int i = 0; i < 40000; ++i) {
    const double value = random.normal();
    total += value;
    squares += value * value;
  }
  EXPECT_NEAR(total / 40000, 0, 0.02);
  EXPECT_NEAR(squares / 40000, 1, 0.03);
}

TEST(Call, PrintsAndParsesAsAValue) {
  const Call call = make_call("conv2d", {{DType::f32, {2, 4, 11, 10}}, {DType::f32, {6, 2, 3, 2}}},
                              {{"groups", int64_t{2}}, {"strides", Shape{3, 2}}});
  EXPECT_EQ(
      to_string(call),
      "conv2d(f32[2,4,11,10], f32[6,2,3,2]) dilations=[1,1] groups=2 pads=[0,0,0,0] strides=[3,2]");
  EXPECT_EQ(parse_call(to_string(call)), call);
  EXPECT_THAT(call.outputs[0].shape, ElementsAre(2, 6, 3, 5));
  EXPECT_EQ(parse_call("dropout(f32[3], i32[], i32[]) ratio=0.1").real("ratio"), 0.1);
}

TEST(Call, NamesTheOpAndTheOffendingValue) {
  const std::vector<std::pair<std::string, std::string>> mistakes{
      {"conv2(f32[1])", "did you mean 'conv2d'"},
      {"matmul(f32[2,3], f32[4,5])", "matmul: the inner sizes 3 and 4 differ"},
      {"matmul(f32[2,3])", "input 'b' is missing"},
      {"matmul(f32[2,3], f64[3,5])", "'b' is f64[3,5], but the other inputs need it to be f32"},
      {"relu(i32[2])", "must hold real numbers"},
      {"relu(f32[2,0])", "empty"},
      {"relu(f32[99999999,99999999])", "too many elements"},
      {"softmax(f32[2,3]) axis=2", "has no axis 2"},
      {"conv2d(f32[1,1,2,2], f32[1,1,3,3])", "a window of 3 does not fit an input of 2"},
      {"conv2d(f32[1,1,4,4], f32[1,1,3,3]) strides=[0,1]", "must be at least 1"},
      {"max_pool2d(f32[1,1,4,4]) kernel=[2,2] pads=[2,0,0,0]", "nothing but padding"},
      {"max_pool2d(f32[1,1,4,4])", "'kernel' must be given"},
      {"dropout(f32[3], i32[], i32[]) ratio=1", "must be below 1"},
      {"batch_norm_training(f32[1,2], f32[2], f32[2], f32[2], f32[2])", "more than one value"},
  };
  for (const auto& mistake : mistakes) {
    EXPECT_THAT(error_of([&] { parse_call(mistake.first); }), HasSubstr(mistake.second));
  }
}

TEST(Reference, PadsAreTopLeftBottomRight) {
  EXPECT_THAT(result_of("conv2d(f64[1,1,1,1], f64[1,1,1,1]) pads=[1,0,0,2]",
                        {floats({1, 1, 1, 1}, {3}), floats({1, 1, 1, 1}, {2})}),
              ElementsAre(0, 0, 0, 6, 0, 0));
}

TEST(Reference, CenterLossFollowsItsPaper) {
  const Inputs inputs{floats({3, 1}, {3, 5, 1}), integers({3}, {1, 1, 0}), floats({2, 1}, {-1, 1})};
  const std::string types = "(f64[3,1], i32[3], f64[2,1])";
  // The distances are 2, 4 and 2.
  EXPECT_THAT(result_of("center_loss" + types + " lambda=0.5", inputs), ElementsAre(0.5 * 24 / 6));
  EXPECT_THAT(result_of("center_shifts" + types + " alpha=0.75", inputs),
              ElementsAre(0.5, 1, 0.75));
}

TEST(Reference, ScatterAddRejectsAnIndexOutOfRange) {
  const auto scatter = [](double index) {
    return result_of("scatter_add(f64[2,1], i32[2], f64[2,1])",
                     {floats({2, 1}, {10, 20}), integers({2}, {1, index}), floats({2, 1}, {1, 2})});
  };
  EXPECT_THAT(scatter(1), ElementsAre(10, 23));
  EXPECT_THAT(error_of([&] { scatter(2); }), HasSubstr("index 2 at position 1 is outside 0 to 1"));
}

TEST(Reference, DropoutDropsItsShareAndKeepsTheMean) {
  const auto dropped = [](double step) {
    return result_of(
        "dropout(f64[20000], i32[], i32[]) ratio=0.2",
        {floats({20000}, std::vector(20000, 1.0)), integers({}, {5}), integers({}, {step})});
  };
  const std::vector<double> y = dropped(1);
  EXPECT_NEAR(double(std::ranges::count(y, 0.0)), 4000, 250);
  EXPECT_EQ(std::ranges::count(y, 0.0) + std::ranges::count(y, 1.25), 20000);
  EXPECT_NE(y, dropped(2));
}

TEST(Approx, ASumsScaleIsRootKTimesTheNormOfItsTermsAndTotal) {
  Dot dot;
  for (const double term : {3, -4, 12, -1}) dot.add(term);
  EXPECT_EQ(dot.result().value, 10);
  EXPECT_EQ(dot.result().variance, 4 * (170 + 100));
  EXPECT_EQ(dot.result().bound, 4 * 20);
}

TEST(Approx, CancellationKeepsTheErrorOfTheOperands) {
  const Approx difference = rounded(1000) - 999;
  EXPECT_NEAR(std::sqrt(difference.variance), 1000, 0.01);
  EXPECT_EQ(exp(Approx(-INFINITY) - 1).variance, 0);
}

TEST(Text, SuggestsOnlyWhatIsClose) {
  EXPECT_EQ(nearest("opncl", {"cuda", "opencl"}), "opencl");
  EXPECT_EQ(unknown_name("backend", "metal", {"cuda", "opencl"}),
            "unknown backend 'metal'; expected one of: cuda, opencl");
}

}  // namespace
}  // namespace lockstep
