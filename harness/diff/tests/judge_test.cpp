// The rules of docs/diff-rules.md that look at more than one number of one tensor.

#include <cmath>
#include <functional>
#include <numbers>
#include <tuple>
#include <vector>

#include "engine/base/text.hpp"
#include "harness/diff/tests/fixture.hpp"
#include "harness/tests/support.hpp"

namespace lockstep {
namespace {

using testing::EndsWith;
using testing::Not;

const Words in_bf16{"--precision", "bf16"};
const Shape hidden_shape{1, 24, 64};

Tensor with_error(const Tensor& x, double error, uint32_t seed = 99) {
  return plus(x, normal(seed, x.shape, error));
}

/// One run of a network whose layers have these relative errors.
Named run_with_errors(const std::vector<double>& errors, uint32_t seed = 100) {
  Named run;
  for (const double error : errors) {
    const auto layer = uint32_t(run.size());
    run.push_back({fmt::format("layer{}", layer),
                   with_error(normal(layer, hidden_shape), error, seed + layer)});
  }
  return run;
}

Named exact_run(size_t depth) { return run_with_errors(std::vector<double>(depth)); }

std::vector<double> rising(size_t depth, double first, double factor) {
  std::vector<double> errors{first};
  while (errors.size() < depth) errors.push_back(errors.back() * factor);
  return errors;
}

Tensor changed(Tensor x, const std::function<double(const Shape& at, double value)>& change) {
  for (int64_t i = 0; i < x.count(); ++i) x[i] = change(position_of(i, x.shape), x[i]);
  return as(x.dtype, x);
}

Tensor with_axes(const Tensor& x, const Shape& axes) {
  Shape shape;
  for (const int64_t axis : axes) shape.push_back(x.shape[axis]);
  return changed(Tensor({x.dtype, shape}), [&](const Shape& at, double) {
    int64_t from = 0;
    for (size_t i = 0; i < axes.size(); ++i) from += at[i] * strides_of(x.shape)[axes[i]];
    return x[from];
  });
}

TEST_F(Diff, ErrorMayGrowWithDepthButNotJump) {
  std::vector<double> errors = rising(30, 1e-6, 1.2);
  EXPECT_EQ(dumps(exact_run(30), run_with_errors(errors)), "pass");
  EXPECT_THAT(last.out, HasSubstr("inherited error had widened"));
  errors[17] *= 12;
  EXPECT_EQ(dumps(exact_run(30), run_with_errors(errors)), "precision in layer17");

  errors = rising(30, 0.003, 1.13);  // to 10%, as in a language model
  EXPECT_EQ(dumps(exact_run(30), run_with_errors(errors), in_bf16), "pass");
  errors[29] = 0.8;
  EXPECT_THAT(dumps(exact_run(30), run_with_errors(errors), in_bf16), EndsWith(" in layer29"));
  errors[9] *= 25;
  EXPECT_THAT(dumps(exact_run(30), run_with_errors(errors), in_bf16), EndsWith(" in layer9"));
}

TEST_F(Diff, AnErrorThatGrowsWithoutEndIsNoPass) {
  EXPECT_EQ(dumps(exact_run(40), run_with_errors(rising(40, 1e-6, 1.2))), "inconclusive");
  EXPECT_THAT(last.out, AllOf(HasSubstr("from layer to layer"), HasSubstr("--noise")));
  EXPECT_EQ(dumps(exact_run(14), run_with_errors(rising(14, 1e-6, 2))), "precision in layer12");
  EXPECT_THAT(last.out, HasSubstr("passes the limit"));
}

TEST_F(Diff, ASecondCorrectRunSettlesASmallJump) {
  const std::vector<double> calm(5, 0.005);
  const std::vector<double> rough{0.005, 0.005, 0.005, 0.035, 0.035};
  const auto with_noise = [&](const std::vector<double>& noise) {
    return dumps(exact_run(5), run_with_errors(rough),
                 {"--precision", "bf16", "--noise", npz("noise.npz", run_with_errors(noise, 200))});
  };
  EXPECT_EQ(dumps(exact_run(5), run_with_errors(rough), in_bf16), "inconclusive");
  EXPECT_THAT(last.out, AllOf(HasSubstr("tensor layer3"), HasSubstr("reference model in bf16")));
  EXPECT_EQ(with_noise(rough), "pass");
  EXPECT_THAT(with_noise(calm), EndsWith(" in layer3"));
  EXPECT_EQ(with_noise({0, 0, 0, 0, 0}), "inconclusive");
  EXPECT_EQ(with_noise({0.005, 0.005, 0.005, 0.035, 0.5}), "inconclusive");
}

TEST_F(Diff, RefusesNoiseThatMeasuresNothing) {
  const Named actual = run_with_errors({0.3, 0.3});
  EXPECT_EQ(dumps(exact_run(2), actual, {"--noise", scratch / "actual.npz"}), "error");
  EXPECT_THAT(last.err, HasSubstr("the run under test"));
  EXPECT_EQ(dumps(exact_run(2), actual, {"--noise", npz("other.npz", named({"a", "b"}))}), "error");
  EXPECT_THAT(last.err, HasSubstr("no tensor"));
  EXPECT_EQ(dumps(exact_run(2), actual, {"--noise", npz("n.npz", exact_run(2)), "--exact"}),
            "error");
}

TEST_F(Diff, APatternFailsWhereNoiseOfItsSizeWouldPass) {
  const auto with_last = [&](const Tensor& tensor) {
    Named actual = run_with_errors({0.01, 0.01, 0.01, 0});
    actual[3].tensor = with_error(tensor, 0.006);
    return dumps(exact_run(4), actual, in_bf16);
  };
  const Tensor x = exact_run(4)[3].tensor;
  const Tensor bias = normal(7, {64}, 0.03);
  EXPECT_EQ(with_last(with_error(x, 0.03, 5)), "pass");
  EXPECT_EQ(with_last(as(DType::f32, x, 1.03)), "scale in layer3");
  EXPECT_EQ(with_last(changed(x, [&](const Shape& at, double v) { return v + bias[at[2]]; })),
            "offset in layer3");
}

TEST_F(Diff, BoxesDoNotHideScores) {
  for (const int64_t count : {20, 500}) {
    const Tensor detections = changed(normal(1, {count, 6}), [](const Shape& at, double v) {
      return at[1] == 4 ? 0.6 + v / 10 : 400 * v;
    });
    const auto with_scores = [&](double gain) {
      return pair(detections, as(DType::f16, changed(detections, [&](const Shape& at, double v) {
                                   return at[1] == 4 ? gain * v : v;
                                 })));
    };
    EXPECT_EQ(with_scores(1), "pass");
    EXPECT_THAT(with_scores(0.5), EndsWith(" in t"));
    EXPECT_THAT(last.out, HasSubstr("slice 4 along axis 1 is off by 50%"));
    EXPECT_EQ(with_scores(0.9), "inconclusive");
  }
}

TEST_F(Diff, MassiveActivationsHideNoToken) {
  Tensor x = normal(1, {4, 16, 128});
  for (const int64_t example : {0, 1, 2, 3}) {
    x[example * 16 * 128 + 5] = 7000 + 100 * double(example);
  }
  EXPECT_EQ(pair(x, as(DType::bf16, x)), "pass");
  const Tensor one_token =
      changed(x, [](const Shape& at, double v) { return at[0] == 2 && at[1] == 9 ? 0.4 * v : v; });
  EXPECT_THAT(pair(x, as(DType::bf16, one_token)), EndsWith(" in t"));
  const Tensor one_channel =
      changed(x, [](const Shape& at, double v) { return at[2] == 70 ? -v : v; });
  EXPECT_THAT(pair(x, as(DType::bf16, one_channel)), EndsWith(" in t"));
}

TEST_F(Diff, AShutChannelIsAWarningOnlyIfALaterTensorAgrees) {
  const auto shut = [](double size) {
    return changed(normal(1, {64, 64}),
                   [&](const Shape& at, double v) { return at[1] == 3 ? size * v : v; });
  };
  const NamedTensor out{"out", normal(2)};
  EXPECT_EQ(dumps({{"act", shut(0.002)}, out}, {{"act", shut(0.004)}, out}, in_bf16), "pass");
  EXPECT_THAT(last.out, HasSubstr("warning: in act, slice 3 along axis 1 is off by 100%"));
  EXPECT_EQ(pair(shut(0.002), shut(0.004), in_bf16), "inconclusive");
}

TEST_F(Diff, AnyFillerHidesNothingAndIsJudgedItself) {
  const auto padded = [](uint32_t seed) {
    return as(DType::f16, changed(normal(seed, {600}), [](const Shape& at, double v) {
                return at[0] % 3 == 0 ? v / 4 : 1000;
              }));
  };
  EXPECT_EQ(pair(padded(1), padded(1)), "pass");
  EXPECT_THAT(pair(padded(1), padded(2)), EndsWith(" in t"));

  const auto likelihoods = [](double gain) {
    return as(DType::bf16, changed(normal(1, {256}), [&](const Shape& at, double v) {
                return at[0] < 6 ? v : gain * (20 * v - 300);
              }));
  };
  EXPECT_EQ(pair(likelihoods(1), likelihoods(1.002)), "pass");
  EXPECT_EQ(pair(likelihoods(1), likelihoods(1.05)), "scale in t");
}

TEST_F(Diff, OneElementJustOverItsToleranceAmongManyIsNoFinding) {
  Tensor x = normal(1, {40000});
  x[7] = x[30000] = x[35000] = 0.5;
  const auto off_by = [&](double times, const Shape& indices) {
    Tensor y = x;
    for (const int64_t index : indices) y[index] += times * 0x1p-14;
    return pair(x, y);
  };
  EXPECT_EQ(off_by(1.1, {7}), "pass");
  EXPECT_NE(off_by(2.5, {7}), "pass");
  EXPECT_NE(off_by(1.1, {7, 30000, 35000}), "pass");
}

TEST_F(Diff, ASigmoidMayEndByAddingAHalf) {
  const Tensor logits = changed(normal(1, {200}), [](const Shape&, double v) { return v - 12; });
  const auto sigmoid = [&](bool by_tanh, double shift) {
    return changed(logits, [&](const Shape&, double x) {
      return by_tanh ? float(std::tanh((x + shift) / 2)) / 2 + 0.5F
                     : 1 / (1 + std::exp(-x - shift));
    });
  };
  EXPECT_EQ(pair(sigmoid(false, 0), sigmoid(true, 0)), "pass");
  EXPECT_NE(pair(sigmoid(false, 0), sigmoid(true, 0.2)), "pass");
  EXPECT_NE(pair(sigmoid(false, 0), sigmoid(false, 0.002)), "pass");
}

/// A loss, and then the gradients of `depth` layers from the last to the first.
Named backward_pass(int depth, double error, uint32_t seed) {
  Named run{{"loss", {{DType::f32, {}}, {2.5}}}};
  for (int layer = depth; layer > 0; --layer) {
    run.push_back({fmt::format("fc{}.weight", layer),
                   with_error(normal(layer, {32, 32}), error, seed + layer)});
  }
  return run;
}

TEST_F(Diff, GradientsAreKnownByNameOrderOrFlag) {
  Named expected = backward_pass(4, 0, 0);
  Named actual = backward_pass(4, 6e-5, 50);
  EXPECT_EQ(dumps(expected, actual), "pass");
  for (Named* run : {&expected, &actual}) std::ranges::reverse(*run);
  EXPECT_EQ(dumps(expected, actual), "precision in fc1.weight");
  EXPECT_THAT(last.out, HasSubstr("pass --gradients"));
  EXPECT_EQ(dumps(expected, actual, {"--gradients"}), "pass");

  // The fault is in the second layer's backward step, and the first inherits it.
  for (const size_t i : {0, 1}) actual[i].tensor = as(DType::f32, actual[i].tensor, 0.9);
  for (Named* run : {&expected, &actual}) {
    for (size_t i = 0; i < 4; ++i) (*run)[i].name += ".grad";
  }
  EXPECT_EQ(dumps(expected, actual), "scale in fc2.weight.grad");
}

TEST_F(Diff, AGradientThatIsOnlyNoiseIsNoFault) {
  const auto with_bias = [&](const char* name, double expected_size, double actual_size) {
    Named expected = backward_pass(3, 0, 0);
    Named actual = backward_pass(3, 1e-6, 50);
    expected.insert(expected.begin() + 2, {name, normal(8, {32}, expected_size)});
    actual.insert(actual.begin() + 2, {name, normal(9, {32}, actual_size)});
    return dumps(expected, actual);
  };
  EXPECT_EQ(with_bias("fc2.bias", 1e-7, 1e-7), "pass");
  EXPECT_THAT(last.out, HasSubstr("only rounding noise"));
  EXPECT_EQ(with_bias("fc2.bias", 0, 1e-7), "pass");
  EXPECT_THAT(with_bias("fc2.bias", 1e-7, 1e-2), EndsWith(" in fc2.bias"));
  EXPECT_THAT(with_bias("fc2.bias", 1e-2, 1e-7), EndsWith(" in fc2.bias"));
  EXPECT_THAT(with_bias("fc2.bias", 1e-4, 0), EndsWith(" in fc2.bias"));
  Named expected = backward_pass(3, 0, 0);
  expected.insert(expected.begin() + 2, {"fc2.bias", normal(8, {32}, 1e-6)});
  Named negated = expected;
  negated[2].tensor = as(DType::f32, negated[2].tensor, -1);
  EXPECT_EQ(dumps(expected, negated), "scale in fc2.bias");
  const NamedTensor fc{"fc", normal(1)};
  EXPECT_EQ(dumps({fc, {"tiny", normal(2, {32}, 1e-8)}}, {fc, {"tiny", normal(3, {32}, 1e-8)}}),
            "inconclusive");
}

TEST_F(Diff, AGradientMayJumpWhereOneUnitSwitches) {
  const auto jump = [&](int64_t channel, double later_error, double gain = 1) {
    Named actual = backward_pass(8, 1e-6, 50);
    actual[3].tensor = changed(actual[3].tensor, [&](const Shape& at, double v) {
      return at[0] == channel || channel < 0 ? v + 0.05 * std::sin(double(7 * at[1] + at[0])) : v;
    });
    for (uint32_t i = 4; i < 9; ++i) {
      actual[i].tensor = with_error(actual[i].tensor, later_error, i);
    }
    actual[7].tensor = as(DType::f32, actual[7].tensor, gain);
    return dumps(backward_pass(8, 0, 0), actual);
  };
  EXPECT_EQ(jump(5, 0.005), "pass");
  EXPECT_THAT(last.out, HasSubstr("at fc6.weight"));
  EXPECT_EQ(jump(5, 0.005, 0.9), "scale in fc2.weight");
  for (const auto& [channel, later] : {std::pair{5, 0.0}, {-1, 0.005}, {31, 0.005}}) {
    EXPECT_THAT(jump(channel, later), EndsWith(" in fc6.weight")) << channel;
  }
}

TEST_F(Diff, ANormThatInheritsAKinkMayBeSavedBeforeIt) {
  const auto with_kink = [&](bool kink, double channel_size) {
    Named expected = backward_pass(8, 0, 0);
    expected[4].tensor = changed(expected[4].tensor, [&](const Shape& at, double v) {
      return at[0] == 5 ? channel_size * v : v;
    });
    Named actual = backward_pass(8, 1e-6, 50);
    for (uint32_t i = 3; i < 9; ++i) actual[i].tensor = with_error(expected[i].tensor, 0.005, i);
    if (kink) {
      actual[4].tensor = changed(expected[4].tensor, [&](const Shape& at, double v) {
        return at[0] == 5 ? v + 0.05 * channel_size * std::sin(double(7 * at[1])) : v;
      });
    }
    return dumps(expected, actual);
  };
  EXPECT_EQ(with_kink(true, 1), "pass");
  EXPECT_THAT(with_kink(false, 1), EndsWith(" in fc6.weight"));
  EXPECT_THAT(with_kink(true, 30), EndsWith(" in fc6.weight"));
}

TEST_F(Diff, GoesOnComparingThroughAnotherLayout) {
  Named expected;
  Named actual;
  for (const char* name : {"input", "conv1", "conv2", "conv3"}) {
    // The last two have one shape in either layout.
    const int64_t channels = expected.size() < 2 ? 3 : 6;
    expected.push_back({name, normal(expected.size(), {2, channels, 6, 6})});
    actual.push_back({name, with_axes(expected.back().tensor, {0, 2, 3, 1})});
  }
  EXPECT_EQ(dumps(expected, actual), "layout in input");
  EXPECT_THAT(last.out, AllOf(HasSubstr("axes in the order [0,3,1,2]"), Not(HasSubstr("inherit")),
                              HasSubstr("4 tensors differ in layout alone")));
  EXPECT_EQ(dumps(expected, actual, {"--any-layout"}), "pass");
  actual[2].tensor = as(DType::f32, actual[2].tensor, 1.001);
  EXPECT_EQ(dumps(expected, actual), "scale in conv2");
  EXPECT_EQ(dumps(expected, actual, {"--any-layout"}), "scale in conv2");
}

TEST_F(Diff, SeesThroughHeadsAndReshapes) {
  const Tensor heads = normal(1, {2, 5, 3, 4});
  const Tensor joined({DType::f32, {2, 5, 12}}, heads.values);
  const Tensor apart = with_axes(heads, {0, 2, 1, 3});
  for (const Tensor& other : {heads, apart}) {
    EXPECT_EQ(pair(joined, other), "layout in t");
    EXPECT_EQ(pair(joined, other, {"--any-layout"}), "pass");
    EXPECT_EQ(pair(other, joined, {"--any-layout"}), "pass");
  }
  EXPECT_NE(pair(joined, normal(2, apart.shape), {"--any-layout"}), "pass");
}

TEST_F(Diff, AMaskShowsThatOnlyPaddingDiffers) {
  // The second example's first three tokens are padding.
  const auto is_padding = [](const Shape& at) { return at[0] == 1 && at[1] < 3; };
  const Tensor mask = changed(Tensor({DType::i32, {2, 8}}),
                              [&](const Shape& at, double) { return !is_padding(at); });
  const Tensor x = normal(1, {2, 8, 16});
  const Tensor y = changed(x, [&](const Shape& at, double v) { return is_padding(at) ? NAN : v; });
  const auto with_mask = [&](const char* name, const Tensor& actual) {
    return dumps({{name, mask}, {"attn", x}}, {{name, mask}, {"attn", actual}});
  };
  EXPECT_EQ(with_mask("attention_mask", y), "pass");
  EXPECT_THAT(last.out, HasSubstr("only at positions that attention_mask marks as padding"));
  EXPECT_EQ(with_mask("mask", y), "mask in attn");
  EXPECT_EQ(with_mask("key_padding_mask", y), "non-finite in attn");
  Tensor real_too = y;
  real_too[176] += 0.01;
  EXPECT_THAT(with_mask("attention_mask", real_too), EndsWith(" in attn"));
  EXPECT_THAT(last.out, HasSubstr("worst: [1,3,0]"));
  const Tensor ones = changed(mask, [](const Shape&, double) { return 1; });
  EXPECT_THAT(
      dumps({{"attention_mask", mask}, {"attn", x}}, {{"attention_mask", ones}, {"attn", x}}),
      EndsWith(" in attention_mask"));
}

TEST_F(Diff, AMaskExcusesOnlyWhatItPlainlyCovers) {
  const Tensor mask({DType::i32, {2, 4}}, {1, 1, 1, 1, 1, 1, 0, 0});
  const Tensor ones({DType::i32, {2, 4}}, std::vector<double>(8, 1));
  const auto spoilt = [](const char* name, const Shape& shape) {
    Named sides(2, {name, normal(1, shape)});
    sides[1].tensor.values.back() += 1;
    return sides;
  };
  const NamedTensor masked{"attention_mask", mask};
  const auto beside = [&](const Named& sides) {
    return dumps({masked, sides[0]}, {masked, sides[1]});
  };
  EXPECT_EQ(beside(spoilt("flat", {8, 16})), "pass");
  EXPECT_EQ(beside(spoilt("time_major", {4, 2, 16})), "pass");
  EXPECT_NE(beside(spoilt("pooled", {2, 4})), "pass");
  EXPECT_NE(beside(spoilt("fc.weight.grad", {8, 16})), "pass");
  const Named h = spoilt("h", {2, 4, 16});
  EXPECT_EQ(dumps({h[0]}, {masked, h[1]}), "mask in h");
  const NamedTensor rival{"decoder_attention_mask", ones};
  EXPECT_EQ(dumps({masked, rival, h[0]}, {masked, rival, h[1]}), "mask in h");
}

TEST_F(Diff, AnyLayoutStillDoubtsAWrongTransposition) {
  const Tensor wide = normal(1, {4, 6});
  const Tensor square = normal(2, {5, 5});
  const auto second = [&](const Tensor& expected, const Tensor& actual) {
    return dumps({{"a", wide}, {"b", expected}}, {{"a", with_axes(wide, {1, 0})}, {"b", actual}},
                 {"--any-layout"});
  };
  EXPECT_EQ(second(square, with_axes(square, {1, 0})), "pass");
  EXPECT_EQ(second(square, square), "inconclusive");
  EXPECT_EQ(second(wide, Tensor({DType::f32, {6, 4}}, wide.values)), "inconclusive");
  EXPECT_EQ(pair(square, with_axes(square, {1, 0}), {"--any-layout"}), "inconclusive");
}

TEST_F(Diff, LogitsFarFromZeroHideNothing) {
  const auto logits = [](const Shape& shape, int64_t wrong_from) {
    const Tensor other = normal(2, shape);
    Named run = run_with_errors(std::vector<double>(3, wrong_from < 0 ? 0 : 0.015));
    Tensor x = normal(1, shape);
    for (int64_t i = 0; i < x.count(); ++i) {
      x[i] = 3 * (wrong_from >= 0 && i / 300 >= wrong_from ? other[i] : x[i]) - 100;
    }
    run.push_back({"logits", as(wrong_from < 0 ? DType::f32 : DType::bf16, x)});
    return run;
  };
  EXPECT_EQ(dumps(logits({16, 300}, -1), logits({16, 300}, 16), in_bf16), "pass");
  EXPECT_THAT(dumps(logits({16, 300}, -1), logits({16, 300}, 0), in_bf16), EndsWith(" in logits"));
  EXPECT_EQ(dumps(logits({16, 300}, -1), logits({16, 300}, 15), in_bf16), "inconclusive");
  EXPECT_EQ(dumps(logits({1, 300}, -1), logits({1, 300}, 0), in_bf16), "inconclusive");
  Named other_top = logits({1, 300}, 1);
  other_top.back().tensor[0] = -84;
  EXPECT_EQ(dumps(logits({1, 300}, -1), other_top, in_bf16), "inconclusive");
  EXPECT_THAT(last.out, HasSubstr("its KL divergence is"));
}

TEST_F(Diff, RowsOfZerosOrFewRowsDoNotHideScores) {
  for (const auto& [rows, real] : {std::pair{100, 30}, {3, 3}}) {
    const auto table = [&, rows = rows, real = real](double score) {
      return changed(normal(1, {1, rows, 6}), [&](const Shape& at, double v) {
        return at[1] >= real ? 0 : at[2] == 4 ? score : 300 + 50 * v;
      });
    };
    EXPECT_EQ(pair(table(0.7), as(DType::f16, table(0.7))), "pass");
    EXPECT_THAT(pair(table(0.7), as(DType::f16, table(0.3))), EndsWith(" in t")) << rows;
  }
}

TEST_F(Diff, OnlyLogitsWidenASoftmaxAndOnlyLayersWidenALayer) {
  const auto attention = [](double scale, DType dtype) {
    const Tensor scores = normal(2, {32, 32}, scale);
    std::vector<double> sums(32);
    for (int64_t i = 0; i < scores.count(); ++i) sums[i / 32] += std::exp(scores[i]);
    const Tensor shares =
        changed(scores, [&](const Shape& at, double x) { return std::exp(x) / sums[at[0]]; });
    return Named{{"v", as(dtype, normal(1, {32, 64}, 30))}, {"probs", as(dtype, shares)}};
  };
  EXPECT_EQ(dumps(attention(1, DType::f32), attention(1, DType::bf16)), "pass");
  EXPECT_THAT(dumps(attention(1, DType::f32), attention(0.8, DType::bf16)), EndsWith(" in probs"));

  Named expected = exact_run(2);
  Named actual = run_with_errors({0.012, 0.04});
  EXPECT_EQ(dumps(expected, actual, in_bf16), "pass");
  expected[0].name = actual[0].name = "input";
  EXPECT_EQ(dumps(expected, actual, in_bf16), "inconclusive");
}

TEST_F(Diff, AWiderTypeInheritsTheErrorOfSixteenBitLayers) {
  Named actual = run_with_errors({0.01, 0.02, 0.03});
  for (const size_t i : {0, 1}) actual[i].tensor = as(DType::bf16, actual[i].tensor);
  EXPECT_EQ(dumps(exact_run(3), actual, in_bf16), "pass");
  EXPECT_EQ(dumps(exact_run(3), actual), "inconclusive");
  EXPECT_THAT(last.out, HasSubstr("pass --precision bf16"));
  actual[2].tensor = normal(99, hidden_shape);
  EXPECT_THAT(dumps(exact_run(3), actual), EndsWith(" in layer2"));
}

TEST_F(Diff, EachTypeMayMaskWithItsOwnLowestNumber) {
  const auto run = [](DType dtype, double lowest, int64_t shift = 0) {
    const Tensor scores = changed(normal(1, {8, 8}), [&](const Shape& at, double v) {
      return at[1] > at[0] + shift ? lowest : v;
    });
    return Named{{"scores", as(dtype, scores)}, {"out", normal(2)}};
  };
  const Named expected = run(DType::f32, -0x1.fffffep127);
  EXPECT_EQ(dumps(expected, run(DType::f16, -65504)), "pass");
  EXPECT_EQ(dumps(expected, run(DType::f32, -HUGE_VAL)), "pass");
  EXPECT_THAT(dumps(expected, run(DType::f16, -65504, 1)), EndsWith(" in scores"));
  EXPECT_THAT(dumps(expected, run(DType::f16, -100)), EndsWith(" in scores"));
}

TEST_F(Diff, TwoFormsOfGeluFailThoughSortedNamesPutTheInputLast) {
  const Tensor x = as(DType::f16, normal(1, {32, 128}, 2));
  const auto run = [&](const char* name, bool by_tanh) {
    const Tensor y = changed(x, [&](const Shape&, double v) {
      return v / 2 *
             (1 + (by_tanh ? std::tanh(0.7978845608 * (v + 0.044715 * v * v * v))
                           : std::erf(v / std::numbers::sqrt2)));
    });
    return folder(name, {{"mlp.act", y}, {"mlp.c_fc", x}});
  };
  EXPECT_EQ(files(run("expected", false), run("actual", false)), "pass");
  EXPECT_EQ(files(run("expected", false), run("actual", true)), "activation in mlp.act");
}

TEST_F(Diff, ANoiseRunMustBeAnotherRunOnTheSameData) {
  Named expected = exact_run(3);
  Named actual = run_with_errors({0, 0.1, 0.1});
  Named other = run_with_errors({0.1, 0.1, 0.1}, 200);
  for (Named* run : {&expected, &actual, &other}) run->front().name = "input";
  EXPECT_THAT(dumps(expected, actual, {"--noise", npz("copy.npz", actual)}),
              EndsWith(" in layer1"));
  EXPECT_THAT(last.out, HasSubstr("so it is not used"));
  EXPECT_EQ(dumps(expected, actual, {"--noise", npz("other.npz", other)}), "error");
  EXPECT_THAT(last.err, HasSubstr("a run on other data"));
  EXPECT_EQ(dumps(backward_pass(3, 0, 0), backward_pass(3, 1, 50),
                  {"--noise", npz("wild.npz", backward_pass(3, 1, 70))}),
            "inconclusive");
}

TEST_F(Diff, BoxesDoNotHideClassIds) {
  // Rows of zeros pad the table, or else the ids are a tensor of their own.
  const auto table = [](int64_t rows, double first_id, double step, int64_t columns = 6) {
    return changed(normal(1, {1, 2 * rows - 1, columns}), [&](const Shape& at, double v) {
      if (at[1] >= rows) return 0.0;
      return at[2] == columns - 1 ? first_id + step * double(at[1]) : 300 + 80 * v;
    });
  };
  for (const auto& [rows, id, step] :
       {std::tuple{30, 40, 1}, {30, 900, 3}, {30, 0, 0}, {1, 57, 0}}) {
    const Tensor right = table(rows, id, step);
    EXPECT_EQ(pair(right, as(DType::f16, right)), "pass") << id;
    EXPECT_THAT(pair(right, as(DType::f16, table(rows, id + 1, step))), EndsWith(" in t")) << id;
    EXPECT_THAT(last.out, HasSubstr("slice 5 along axis 2 holds whole numbers"));
  }
  EXPECT_EQ(pair(table(30, 900, 3, 1), as(DType::f16, table(30, 901, 3, 1))), "offset in t");
  EXPECT_EQ(pair(table(30, 40, 1), as(DType::bf16, table(30, 41, 1))), "offset in t");
  EXPECT_EQ(pair(table(30, 900, 3), table(30, 901, 3), in_bf16), "offset in t");
  // The type cannot hold these, and large values are whole without being ids.
  EXPECT_EQ(pair(table(30, 900, 3), as(DType::bf16, table(30, 900, 3))), "pass");
  const Tensor large =
      changed(normal(1, {200, 4}), [](const Shape&, double v) { return 190 + 9 * v; });
  EXPECT_EQ(pair(as(DType::bf16, large), as(DType::bf16, with_error(large, 0.4))), "pass");
}

TEST_F(Diff, AnOffsetHidesNoTemperature) {
  const auto verdict = [&](const Shape& shape, double factor, int64_t from_row = 0,
                           bool golden = false) {
    const auto logits = [&](double gain) {
      return changed(normal(1, shape), [&](const Shape& at, double v) {
        const int64_t row = at.size() > 1 ? at[0] : 0;
        return (row >= from_row ? gain : 1) * 4 * v - 60 - 3 * double(row);
      });
    };
    Named expected = exact_run(3);
    Named actual = run_with_errors(std::vector<double>(3, 0.012));
    expected.push_back({"lm_head", logits(1)});
    actual.push_back({"lm_head", as(DType::f32, as(DType::bf16, with_error(logits(factor), 0.1)))});
    if (!golden) return dumps(expected, actual, in_bf16);
    lockstep({"diff", "--accept", scratch / "g.h5", npz("e.npz", expected), "--max-size", "0.2"});
    return files(scratch / "g.h5", npz("a.npz", actual), in_bf16);
  };
  for (const Shape& shape : {Shape{16, 1000}, {1000}, {16, 10}}) {
    EXPECT_EQ(verdict(shape, 1), "pass") << last.out;
    EXPECT_EQ(verdict(shape, 0.7), "scale in lm_head") << last.out;
    EXPECT_THAT(last.out, HasSubstr("less their mean, the elements share a factor of 0."));
    EXPECT_EQ(verdict(shape, 1.25), "scale in lm_head") << last.out;
  }
  EXPECT_EQ(verdict({16, 1000}, 0.7, 15), "inconclusive");
  EXPECT_THAT(last.out, HasSubstr("slice 15 along axis 0 is off by 30% of its own spread"));
  EXPECT_EQ(verdict({16, 8000}, 1, 0, true), "pass") << last.out;
  EXPECT_THAT(verdict({16, 8000}, 0.7, 0, true), EndsWith(" in lm_head")) << last.out;
  EXPECT_THAT(last.out, HasSubstr("only a sketch"));
  // Rounding flattens values that lie within one of its steps.
  const Tensor flat =
      changed(normal(1, {1000}), [](const Shape&, double v) { return 1000 + v / 4; });
  EXPECT_EQ(pair(flat, as(DType::bf16, flat)), "pass");
}

TEST_F(Diff, TheOffsetOfALoneRowIsOneNumberThatRoundingMayMove) {
  const auto row = [](double offset, double factor) {
    return changed(normal(1, {1, 20000}),
                   [&](const Shape&, double v) { return factor * (3 * v - offset); });
  };
  const auto verdict = [&](const Tensor& found) {
    return pair(row(100, 1), as(DType::bf16, with_error(found, 0.2)));
  };
  EXPECT_EQ(verdict(row(101, 1)), "inconclusive");
  EXPECT_EQ(verdict(row(100, 1.01)), "scale in t");
  EXPECT_THAT(verdict(row(120, 1)), EndsWith(" in t"));
}

TEST_F(Diff, ALongRotaryTableHasTheRoundingOfItsAngles) {
  int64_t positions = 4096;
  const auto table = [&](double base, DType angles, bool by_exp = false) {
    return changed(Tensor({DType::f32, {1, positions, 24}}), [&](const Shape& at, double) {
      const float exponent = -float(at[2] % 12) / 12;
      const double frequency =
          by_exp ? std::exp(exponent * float(std::log(base))) : std::pow(base, double(exponent));
      const double angle = round_to(angles, double(at[1]) * round_to(angles, frequency));
      return at[2] < 12 ? std::cos(angle) : std::sin(angle);
    });
  };
  const Tensor right = table(1e4, DType::f32);
  const Tensor other = table(1e4, DType::f32, true);
  EXPECT_EQ(pair(right, other), "pass");
  EXPECT_EQ(pair(table(1e4, DType::f64), other), "pass");
  EXPECT_EQ(pair(with_axes(right, {0, 2, 1}), with_axes(other, {0, 2, 1})), "pass");
  EXPECT_THAT(pair(right, table(10001, DType::f32)), EndsWith(" in t"));
  EXPECT_THAT(pair(right, table(1e4, DType::f16)), EndsWith(" in t"));
  EXPECT_THAT(pair(right, as(DType::f32, other, 1.00003)), EndsWith(" in t"));
  // The same errors, in a tensor that is no such table.
  const Tensor noise = normal(1, right.shape, 0.1);
  EXPECT_THAT(pair(plus(right, noise), plus(other, noise)), EndsWith(" in t"));

  positions = 16384;
  const Tensor rounded = table(1e4, DType::f32, true);
  const std::string golden = scratch / "g.h5";
  lockstep({"diff", "--accept", golden, scratch.write("t.npy", npy(table(1e4, DType::f64))),
            "--max-size", "0"});
  const auto sketched = [&](const Tensor& found) {
    return files(golden, scratch.write("t.npy", npy(found)));
  };
  EXPECT_EQ(sketched(rounded), "pass");
  EXPECT_THAT(last.out, HasSubstr("kept as sketches"));
  EXPECT_THAT(sketched(table(10001, DType::f32)), EndsWith(" in t"));
  EXPECT_THAT(sketched(as(DType::f32, rounded, 1.00003)), EndsWith(" in t"));
  for (const int64_t column : {0, 11}) {
    Tensor spoilt = rounded;
    spoilt(0, 777, column) += column == 0 ? 0.1 : 0.001;
    EXPECT_THAT(sketched(spoilt), EndsWith(" in t")) << column;
  }
}

}  // namespace
}  // namespace lockstep
