// The 16-bit types, and what steers a step: loss scaling, clipping and schedules.

#include <cmath>
#include <numeric>

#include "engine/backends/backends.hpp"
#include "engine/io/hdf5.hpp"
#include "engine/tests/support.hpp"
#include "engine/train/predictor.hpp"

namespace lockstep {
namespace {

Tensor every_number(DType dtype) {
  std::vector<uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  return Tensor::decode({dtype, {1 << 16}}, bits.data());
}

TEST(SixteenBits, HaveTheStandardValuesAndRoundToEven) {
  const Tensor f16 = every_number(DType::f16);
  EXPECT_EQ(f16[0x3C00], 1);
  EXPECT_EQ(f16[0xFBFF], -65504);
  EXPECT_EQ(f16[1], 0x1p-24);
  EXPECT_EQ(f16[0x7C00], INFINITY);
  EXPECT_EQ(every_number(DType::bf16)[0x4049], 3.140625);
  EXPECT_EQ(round_to(DType::f16, 2049), 2048);
  EXPECT_EQ(round_to(DType::f16, 2051), 2052);
  EXPECT_EQ(round_to(DType::f16, 2049.000001), 2050) << "it rounded twice, through f32";
  EXPECT_EQ(round_to(DType::f16, 65519), 65504);
  EXPECT_EQ(round_to(DType::f16, -1e300), -INFINITY);
  EXPECT_EQ(round_to(DType::bf16, 259), 260);
}

TEST(SixteenBits, SurviveAFileWithTheirType) {
  const Scratch scratch;
  const Group root{
      .tensors = {{"f16", every_number(DType::f16)}, {"bf16", every_number(DType::bf16)}}};
  write_hdf5(scratch / "all.h5", root);
  const Group read = read_hdf5(scratch / "all.h5");
  for (const auto& [name, tensor] : root.tensors) {
    EXPECT_TRUE(identical(read.tensors.at(name), tensor)) << name;
  }
}

TEST(SixteenBits, CpuConvertsEveryNumberAndEveryMidpoint) {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Tensor numbers = every_number(dtype);
    std::vector<double> values = numbers.values;
    for (int64_t i = 1; i < numbers.count(); ++i) {
      const auto middle = float(numbers[i - 1] / 2 + numbers[i] / 2);
      values.insert(values.end(),
                    {middle, std::nextafter(middle, 0.0F), std::nextafter(middle, 2 * middle)});
    }
    const Shape shape{std::ssize(values)};
    Graph graph(0, {dtype});
    const ValueId x = graph.add_value("x", {DType::f32, shape}, Role::input);
    const ValueId y = graph.add_call("y", "widen", graph.add_call("narrow", "narrow", {x}))[0];
    const auto backend = open_backend("cpu");
    Store store;
    Executor executor(*backend, graph, store);
    executor.write(x, values);
    executor.run();
    EXPECT_TRUE(
        identical(Tensor({dtype, shape}, values), Tensor({dtype, shape}, executor.read(y).values)));
    Tensor unrounded({DType::f64, shape}, values);
    unrounded.dtype = dtype;
    EXPECT_TRUE(identical(Tensor::decode({dtype, shape}, unrounded.encode().data()),
                          Tensor({dtype, shape}, values)));
  }
}

/// One linear layer under plain SGD at a rate of 1, on the same batch in every step.
class Steps {
 public:
  Steps(DType storage, const std::string& optimizer, const std::string& loss = "")
      : network_(parse_network("net",
                               fmt::format(R"(input = [2]
classes = 2
optimizer = {{ type = "sgd", learning_rate = 1{} }}
layer = [{{ type = "linear", name = "fc", features = 2, bias = false }}, {{ type = "cross_entropy"{} }}])",
                                           optimizer, loss),
                               "net.toml")),
        model_(build_model(network_, {.precision = {storage}})),
        executor_(*backend_, model_.graph, store_) {
    executor_.write(model_.fields[input_field], std::vector<double>{3, 4});
    executor_.write(id_of("fc.weight"), std::vector<double>(4));
  }

  /// Returns the norm of the change in the weights.
  double step() {
    const Tensor before = executor_.read(id_of("fc.weight"));
    executor_.run();
    const Tensor after = executor_.read(id_of("fc.weight"));
    double squares = 0;
    for (int64_t i = 0; i < after.count(); ++i) squares += std::pow(after[i] - before[i], 2);
    return std::sqrt(squares);
  }
  double operator[](std::string_view name) { return executor_.read(id_of(name))[0]; }

 private:
  ValueId id_of(std::string_view name) const {
    const std::vector<Value>& values = model_.graph.values();
    return ValueId(std::ranges::find(values, name, &Value::name) - values.begin());
  }

  std::unique_ptr<Backend> backend_ = open_backend("cpu");
  Network network_;
  Model model_;
  Store store_;
  Executor executor_;
};

// At weights of zero the errors are 0.5 and -0.5, and the input's norm is 5.
const double first_gradient = 5 * std::sqrt(0.5);

TEST(Steps, ClippingLimitsTheNormWhateverTheLossScale) {
  for (const DType storage : {DType::f32, DType::f16, DType::bf16}) {
    EXPECT_NEAR(Steps(storage, ", clip_norm = 100").step(), first_gradient, 1e-5);
    EXPECT_NEAR(Steps(storage, ", clip_norm = 0.5").step(), 0.5, 1e-5);
  }
}

TEST(Steps, LossScalingSavesAGradientThatF16WouldLose) {
  EXPECT_EQ(Steps(DType::f16, ", loss_scale = 1", ", weight = 1e-8").step(), 0);
  EXPECT_NEAR(Steps(DType::f16, ", loss_scale = 65536", ", weight = 1e-8").step(),
              1e-8 * first_gradient, 1e-10);
}

TEST(Steps, AnOverflowSkipsTheStepAndHalvesTheScale) {
  Steps steps(DType::f16, ", loss_scale = 32768");
  EXPECT_EQ(steps.step(), 0);
  EXPECT_EQ(steps["loss_scale.value"], 16384);
  EXPECT_EQ(steps["step.count"], 0);
  EXPECT_NEAR(steps.step(), first_gradient, 1e-5);
  EXPECT_EQ(steps["step.count"], 1);
}

TEST(Steps, SchedulesGiveTheUsualRates) {
  const auto rates = [](const std::string& schedule) {
    Steps steps(DType::f32, ", schedule = { " + schedule + " }");
    std::vector<double> result;
    while (result.size() < 6) {
      steps.step();
      result.push_back(steps["optimizer.rate"]);
    }
    return result;
  };
  const auto near = [](const std::vector<double>& expected) {
    return testing::Pointwise(testing::DoubleNear(1e-6), expected);
  };
  EXPECT_THAT(rates("decay_steps = 2, decay = 0.5"), near({1, 1, 0.5, 0.5, 0.25, 0.25}));
  EXPECT_THAT(rates("warmup_steps = 2, cosine_steps = 2, final_share = 0.2"),
              near({0.5, 1, 1, 0.6, 0.2, 0.2}));
}

}  // namespace
}  // namespace lockstep
