// A unit that is on in one run only, against faults that look like it, in a small ReLU network.

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "harness/diff/tests/fixture.hpp"

namespace lockstep {
namespace {

using testing::EndsWith;

Tensor matrix_product(const Tensor& a, const Tensor& b) {
  const int64_t columns = b.shape[1];
  Tensor product({DType::f32, {a.shape[0], columns}});
  for (int64_t i = 0; i < a.count(); ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      product[i / a.shape[1] * columns + j] += a[i] * b[i % a.shape[1] * columns + j];
    }
  }
  return as(DType::f32, product);
}

Tensor matrix_transpose(const Tensor& x) {
  Tensor other({x.dtype, {x.shape[1], x.shape[0]}});
  for (int64_t i = 0; i < x.count(); ++i) {
    other[i % x.shape[1] * x.shape[0] + i / x.shape[1]] = x[i];
  }
  return other;
}

class Kinks : public Diff {
 protected:
  static constexpr int64_t batch = 96;
  static constexpr int64_t width = 64;
  static constexpr int64_t unit = 3 * width + 5;  ///< In the third layer, its input is all but 0.

  /// Gives the third ReLU's gradient from the right one, the ReLU's output and the flat index.
  using Fault = std::function<double(double right, double output, int64_t index)>;

  struct Run {
    double rounding = 0;
    bool switched = false;
    Fault fault;
  };

  Named dump_of(const Run& run) const {
    const auto weight = [](uint32_t layer) { return normal(layer, {width, width}, 0.18); };
    std::vector<Tensor> outputs{normal(20, {batch, width})};
    Named dump;
    for (uint32_t layer = 1; layer <= 4; ++layer) {
      Tensor x = matrix_product(outputs.back(), weight(layer));
      x = plus(x, normal(30 + layer, x.shape, run.rounding));
      if (layer == 3) x[unit] = run.switched ? 0x1p-24 : -0x1p-24;
      for (double& value : x.values) value = std::max(value, 0.0);
      outputs.push_back(x);
      if (with_outputs) dump.push_back({fmt::format("relu{}", layer), x});
    }
    Tensor dx = plus(normal(21, {batch, width}), normal(22, {batch, width}, run.fault ? 1e-6 : 0));
    for (uint32_t layer = 4; layer > 0; --layer) {
      Tensor bias({DType::f32, {width}});
      for (int64_t i = 0; i < dx.count(); ++i) {
        if (outputs[layer][i] == 0) dx[i] = 0;
        if (layer == 3 && run.fault) dx[i] = run.fault(dx[i], outputs[layer][i], i);
        bias[i % width] += dx[i];
      }
      if (with_dx) dump.push_back({fmt::format("relu{}.grad", layer), as(DType::f32, dx)});
      dump.push_back({fmt::format("fc{}.bias.grad", layer), as(DType::f32, bias)});
      dump.push_back({fmt::format("fc{}.weight.grad", layer),
                      matrix_product(matrix_transpose(dx), outputs[layer - 1])});
      dx = matrix_product(dx, matrix_transpose(weight(layer)));
    }
    return dump;
  }

  std::string verdict(const Run& run) { return dumps(dump_of({}), dump_of(run)); }

  /// A fault with no pattern, in every `step`th channel from the unit's.
  static Fault noise_in_channels(double size, int64_t step = width) {
    return [=](double right, double, int64_t i) {
      return i % step == unit % step ? right * (1 + size * std::sin(double(i * i))) : right;
    };
  }

  bool with_outputs = false;
  bool with_dx = false;
};

TEST_F(Kinks, ASwitchedUnitPassesWhateverWasSaved) {
  for (const int saved : {0, 1, 2}) {
    with_outputs = saved > 0;
    with_dx = saved > 1;
    EXPECT_EQ(verdict({.rounding = 1e-6, .switched = true}), "pass") << last.out;
    EXPECT_THAT(last.out, HasSubstr(with_dx ? "kink: at relu3.grad" : "kink: at fc3.bias.grad"));
  }
}

TEST_F(Kinks, AScaledOrLostChannelIsNone) {
  const auto scaled = [&](double factor) {
    return verdict({.rounding = 1e-6, .fault = [=](double right, double, int64_t i) {
                      return i % width == 9 ? factor * right : right;
                    }});
  };
  EXPECT_THAT(scaled(0.9), EndsWith(" in fc3.bias.grad"));
  EXPECT_NE(scaled(0), "pass");
}

TEST_F(Kinks, ASketchTellsAScaledOrLostChannelFromOne) {
  const std::string golden = scratch / "g.h5";
  ASSERT_THAT(lockstep({"diff", "--accept", golden, npz("e.npz", dump_of({})), "--max-size", "0"}),
              exits(0, "4 of 8 tensors kept as sketches"));
  const auto sketched = [&](const Run& run) { return files(golden, npz("a.npz", dump_of(run))); };
  const auto scaled = [&](double factor) {
    return sketched({.rounding = 1e-6, .fault = [=](double right, double, int64_t i) {
                       return i % width == 9 ? factor * right : right;
                     }});
  };
  EXPECT_EQ(sketched({.rounding = 1e-6, .switched = true}), "pass") << last.out;
  EXPECT_THAT(scaled(0.9), EndsWith(" in fc3.bias.grad"));
  EXPECT_NE(scaled(0), "pass");
}

TEST_F(Kinks, AGoldenKeepsNoneAsNoise) {
  const std::string golden = scratch / "g.h5";
  const std::string switched = npz("b.npz", dump_of({.rounding = 1e-6, .switched = true}));
  ASSERT_THAT(lockstep({"diff", "--accept", golden, npz("e.npz", dump_of({})), switched}),
              exits(0, "wrote"));
  EXPECT_EQ(files(golden, switched), "pass");
  for (const size_t index : {3, 5}) {
    Named faulty = dump_of({.rounding = 1e-6});
    faulty[index].tensor = as(DType::f32, faulty[index].tensor, 1.001);
    EXPECT_EQ(files(golden, npz("a.npz", faulty)), "scale in " + faulty[index].name);
  }
}

TEST_F(Kinks, InTheFirstTensorOfADumpOneIsNotJudged) {
  const auto from_third_layer = [&](const Run& run) {
    const Named all = dump_of(run);
    return Named(all.begin() + 3, all.end());
  };
  const auto first = [&](const Run& run) {
    return dumps(from_third_layer({}), from_third_layer(run));
  };
  EXPECT_EQ(first({.rounding = 1e-6, .switched = true}), "inconclusive");
  EXPECT_THAT(last.out, HasSubstr("ReLU"));
  // The other channels agree exactly, so nothing was rounded otherwise.
  Named faulty = from_third_layer({.rounding = 1e-6, .switched = true});
  const Tensor switched = faulty[0].tensor;
  faulty[0] = from_third_layer({})[0];
  for (int64_t i = 0; i < width; ++i) faulty[0].tensor(5, i) = switched(5, i);
  EXPECT_THAT(dumps(from_third_layer({}), faulty), EndsWith(" in fc3.weight.grad"));
}

TEST_F(Kinks, RoundingSwitchesOnlyAFewUnits) {
  EXPECT_THAT(verdict({.rounding = 1e-7, .fault = noise_in_channels(0.15, 16)}),
              EndsWith(" in fc3.bias.grad"));
}

TEST_F(Kinks, TheForwardPassMustShowTheSwitch) {
  with_outputs = true;
  EXPECT_EQ(verdict({.rounding = 1e-6, .fault = noise_in_channels(0.1)}), "inconclusive");
  EXPECT_THAT(verdict({.fault = noise_in_channels(0.1)}), EndsWith(" in fc3.bias.grad"));
}

TEST_F(Kinks, AWrongThresholdFailsAtTheReluAlsoBesideASwitchedUnit) {
  with_outputs = with_dx = true;
  for (const double threshold : {1.4, 0.05, 0.01, 0.002}) {
    const Fault fault = [=](double right, double output, int64_t i) {
      return output > threshold || i == unit ? right : 0;
    };
    for (const bool switched : {false, true}) {
      EXPECT_THAT(verdict({1e-6, switched, fault}), EndsWith(" in relu3.grad")) << threshold;
    }
  }
}

}  // namespace
}  // namespace lockstep
