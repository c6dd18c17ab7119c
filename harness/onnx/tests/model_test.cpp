// `lockstep model` on the engine's backends, and on files that are damaged or lie.

#include <bit>
#include <cmath>
#include <fstream>

#include "harness/onnx/support.hpp"
#include "harness/onnx/tests/model_support.hpp"

// The fixture has the name of a type of the engine.
namespace lockstep::model_test {
namespace {

namespace fs = std::filesystem;
using testing::ContainsRegex;

class Model : public testing::Test {
 protected:
  Outcome check(const OnnxModel& model, Names flags = {"--backend", "cpu"}) {
    return check(model.save(scratch), std::move(flags));
  }
  Outcome check(const std::string& path, Names flags = {"--backend", "cpu"}) {
    flags.insert(flags.begin(), {"model", path, "--json", scratch / "report.json"});
    return lockstep(flags);
  }
  /// Without white space.
  std::string json() {
    std::string text = read_file(scratch / "report.json");
    std::erase_if(text, [](char c) { return c == ' ' || c == '\n'; });
    return text;
  }
  void store(const std::string& file, const Shape& shape, const std::vector<double>& values) {
    scratch.write("test_data_set_0/" + file, onnx_tensor("", shape, values).SerializeAsString());
  }
  std::string rejection(const OnnxModel& model, const Names& flags = {"--backend", "cpu"}) {
    const Outcome outcome = check(model, flags);
    EXPECT_EQ(outcome.exit, 2) << outcome.out << outcome.err;
    return outcome.err;
  }

  Scratch scratch;
};

OnnxModel two_layers() {
  OnnxModel model;
  model.input("x", {-1, 96}).weight("w1", {96, 40}).weight("w2", {40, 8}).weight("b", {8});
  model.node("MatMul", {"x", "w1"}, {"hidden"}).node("Tanh", {"hidden"}, {"active"});
  model.node("MatMul", {"active", "w2"}, {"logits"}).node("Add", {"logits", "b"}, {"biased"});
  return model.node("Flatten", {"biased"}, {"y"});
}

void plant_gain(const std::string& op, float gain) {
  plant(op, [=](const Call& call, const Arguments& a, const Plan& correct) {
    correct.run(a);
    for (int64_t i = 0; i < call.outputs[0].count(); ++i) a.out(0)[i] *= gain;
  });
}

TEST_F(Model, ACorrectBackendPassesAndHostNodesAreNamed) {
  const Outcome outcome = check(two_layers(), {"--backend", "cpu", "--dim", "n=5"});
  EXPECT_EQ(outcome.exit, 0) << outcome.out;
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("x f32[5,96]"), HasSubstr("4 nodes passed"),
                                 HasSubstr("1 node on the host instead: Flatten")));
  EXPECT_THAT(json(), AllOf(HasSubstr(R"("verdict":"pass")"), HasSubstr(R"("first":null)"),
                            HasSubstr(R"("unsupported":[])"), HasSubstr(R"("status":"host")")));
}

TEST_F(Model, EveryGuiltyNodeIsNamedApartFromThoseThatInherit) {
  plant_gain("matmul", 1.0001F);
  const Outcome outcome = check(two_layers(), {"--backend", "planted", "--nodes"});
  EXPECT_EQ(outcome.exit, 1);
  EXPECT_THAT(outcome.out,
              AllOf(HasSubstr("first divergence: hidden, in node make_hidden (MatMul)"),
                    HasSubstr("also at fault: make_logits (MatMul)\n"),
                    HasSubstr("3 later nodes only inherit the error")));
  EXPECT_THAT(outcome.out, ContainsRegex("fail +1.0e-04 +0.0e.00 .* make_hidden"));
  EXPECT_THAT(outcome.out, ContainsRegex("pass +[0-9.]+e-08 +[0-9.]+e-0[45] .* make_active"));
  EXPECT_THAT(json(), HasSubstr(R"("first":"hidden","cause":"scale")"));
}

TEST_F(Model, UndeclaredTf32AndUnwrittenElementsAreCaught) {
  plant("matmul", [](const Call& call, const Arguments& a, const Plan& correct) {
    auto* x = static_cast<float*>(a.inputs[0]);
    for (int64_t i = 0; i < call.inputs[0].count(); ++i) {
      x[i] = std::bit_cast<float>((std::bit_cast<uint32_t>(x[i]) + 0x1000) & ~0x1FFFU);
    }
    correct.run(a);
  });
  EXPECT_EQ(check(two_layers(), {"--backend", "planted", "--dim", "n=16"}).exit, 1);
  EXPECT_THAT(json(), HasSubstr(R"("first":"hidden","cause":"precision")"));

  plant("tanh", [](const Call&, const Arguments&, const Plan&) {});
  EXPECT_EQ(check(two_layers(), {"--backend", "planted"}).exit, 1);
  EXPECT_THAT(json(), HasSubstr(R"("first":"active","cause":"non-finite")"));
}

TEST_F(Model, RoundingsThatTheDataCorrelatesAreNoFault) {
  // One large term absorbs thousands of small ones, in a sum that is taken in order.
  constexpr int64_t terms = 16384;
  std::vector<double> x = normal_values("x", {terms});
  for (double& value : x) value = 5e-8 - 1e-9 * std::abs(value);
  x[0] = 1;
  const auto plant_serial = [](float gain) {
    plant("matmul", [=](const Call&, const Arguments& a, const Plan&) {
      float total = 0;
      for (int64_t k = 0; k < terms; ++k) total += a.in(0)[k] * a.in(1)[k];
      a.out(0)[0] = gain * total;
    });
  };
  OnnxModel model;
  model.weight("x", {1, terms}, x).weight("w", {terms, 1}, std::vector(terms, 1.0));
  model.node("MatMul", {"x", "w"}, {"y"});
  plant_serial(1);
  EXPECT_EQ(check(model, {"--backend", "planted"}).exit, 0);
  plant_serial(1.01F);
  EXPECT_EQ(check(model, {"--backend", "planted"}).exit, 1);
}

TEST_F(Model, AnOverflowOfTheModelsOwnTypeIsReported) {
  OnnxModel model;
  model.input("x", {64}).weight("big", {}, {1e30}).node("Mul", {"x", "big"}, {"large"});
  model.node("Mul", {"large", "big"}, {"huge"}).node("Div", {"huge", "big"}, {"y"});
  const Outcome outcome = check(model);
  EXPECT_EQ(outcome.exit, 1);
  EXPECT_THAT(outcome.out, HasSubstr("NaN or infinity first appears in make_huge (Mul)"));
}

TEST_F(Model, ASumInsideANodeMayExceedSixteenBits) {
  for (const char* op : {"ReduceL2", "ReduceLogSum"}) {
    OnnxModel model;
    model.input("x", {2, 500}).weight("mean", {}, {200}).node("Add", {"x", "mean"}, {"large"});
    model.node("Cast", {"large"}, {"half"}, {{"to", onnx::TensorProto::FLOAT16}});
    const Outcome outcome = check(model.node(op, {"half"}, {"y"}, {{"axes", Shape{1}}}));
    EXPECT_EQ(outcome.exit, 0) << outcome.out << outcome.err;
  }
}

TEST_F(Model, NothingCheckedIsNoPass) {
  EXPECT_EQ(check(OnnxModel().input("x", {3}).node("Identity", {"x"}, {"y"})).exit, 3);
  OnnxModel all_nan;
  all_nan.input("x", {3}).weight("far", {}, {100}).node("Sub", {"x", "far"}, {"negative"});
  const Outcome outcome = check(all_nan.node("Log", {"negative"}, {"y"}));
  EXPECT_EQ(outcome.exit, 3);
  EXPECT_THAT(outcome.out, HasSubstr("NaN in 3 of 3 elements"));

  plant([](std::vector<Kernel>& rows) {
    std::erase_if(rows, [](const Kernel& row) { return row.op == "tanh"; });
  });
  EXPECT_EQ(check(two_layers(), {"--backend", "planted"}).exit, 3);
  EXPECT_THAT(json(), AllOf(HasSubstr(R"("unsupported":["Tanh"])"), HasSubstr("declined")));
}

TEST_F(Model, StoredOutputsAreJudged) {
  const Shape shape{4, 50};
  OnnxModel().input("x", shape).node("Exp", {"x"}, {"y"}).save(scratch);
  const std::vector<double> x = normal_values("x", shape);
  store("input_0.pb", shape, x);
  const auto exit_with = [&](const std::function<double(size_t)>& error) {
    std::vector<double> y(x.size());
    for (size_t i = 0; i < x.size(); ++i) y[i] = std::exp(double(float(x[i]))) * (1 + error(i));
    store("output_0.pb", shape, y);
    return check(scratch.path()).exit;
  };
  const std::vector<double> noise = normal_values("noise", shape);
  EXPECT_EQ(exit_with([](size_t) { return 0; }), 0);
  EXPECT_EQ(exit_with([&](size_t i) { return 1e-4 * noise[i]; }), 3);
  EXPECT_EQ(exit_with([&](size_t i) { return 1e-3 * noise[i]; }), 1);
  EXPECT_EQ(exit_with([](size_t) { return 1e-4; }), 1);
  EXPECT_EQ(exit_with([](size_t i) { return i == 77 ? 5e-4 : 0; }), 1);
  EXPECT_THAT(json(), HasSubstr(R"("first":"y")"));
  store("output_0.pb", {50, 4}, x);
  EXPECT_THAT(check(scratch.path()).out, HasSubstr("expected f32[4,50], got f32[50,4]"));
}

TEST_F(Model, AMaskInAStoredOutputHidesNothing) {
  const Shape shape{4, 50};
  std::vector<double> mask(50, 0);
  mask.back() = -1e9;
  OnnxModel model;
  model.input("x", shape).weight("mask", {50}, mask).node("Exp", {"x"}, {"scores"});
  model.node("Add", {"scores", "mask"}, {"y"}).save(scratch);
  std::vector<double> y = normal_values("x", shape);
  store("input_0.pb", shape, y);
  for (size_t i = 0; i < y.size(); ++i) y[i] = std::exp(double(float(y[i]))) + mask[i % 50];
  store("output_0.pb", shape, y);
  EXPECT_EQ(check(scratch.path()).exit, 0);
  y[77] += 0.01;
  store("output_0.pb", shape, y);
  EXPECT_EQ(check(scratch.path()).exit, 1);
}

TEST_F(Model, StoredOutputsThatCouldNotHaveFailedAreNoPass) {
  OnnxModel().input("x", {2}).node("Log", {"x"}, {"y"}).save(scratch);
  store("input_0.pb", {2}, {-1, -2});
  store("output_0.pb", {2}, {NAN, NAN});
  EXPECT_EQ(check(scratch.path()).exit, 3);

  OnnxModel cancelling;
  cancelling.input("x", {2}).weight("one", {}, {1}).node("Exp", {"x"}, {"near_one"});
  cancelling.node("Sub", {"near_one", "one"}, {"y"}).save(scratch);
  store("input_0.pb", {2}, {1e-7, 2e-7});
  store("output_0.pb", {2}, {0, 0});
  EXPECT_EQ(check(scratch.path()).exit, 3);
}

TEST_F(Model, AnInputBeyondItsTypesRangeIsRefused) {
  OnnxModel model;
  model.input("x", {1}, onnx::TensorProto::FLOAT16).node("Tanh", {"x"}, {"y"});
  const std::string file = scratch.write("x.pb", onnx_tensor("x", {1}, {1e5}).SerializeAsString());
  EXPECT_THAT(rejection(model, {"--inputs", file}), HasSubstr("f16, which cannot hold 100000"));
}

TEST_F(Model, InputsComeFromADumpAndMustFit) {
  OnnxModel model;
  model.input("ids", {-1}, onnx::TensorProto::INT64).weight("table", {7, 3});
  model.node("Gather", {"table", "ids"}, {"y"});
  const auto given = [&](const Shape& shape, const std::vector<double>& values) {
    const std::string bytes = onnx_tensor("ids", shape, values).SerializeAsString();
    return Names{"--backend", "cpu", "--inputs", scratch.write("ids.pb", bytes)};
  };
  EXPECT_EQ(check(model, {"--backend", "cpu", "--dim", "n=500"}).exit, 0);
  EXPECT_THAT(check(model, given({3}, {6, 0, -7})).out,
              AllOf(HasSubstr("PASS"), HasSubstr("i64[3]")));
  EXPECT_THAT(rejection(model, given({1}, {7})), HasSubstr("index 7 is outside an axis of size 7"));
  EXPECT_THAT(rejection(model, given({1}, {0.5})), HasSubstr("i64, which cannot hold 0.5"));
  EXPECT_THAT(rejection(model, given({1, 1}, {0})), HasSubstr("but the model takes [n]"));
  EXPECT_THAT(rejection(model, {"--dim", "m=2"}), HasSubstr("unknown dimension 'm'"));
  EXPECT_THAT(rejection(model.input("mask", {1}), given({1}, {0})),
              HasSubstr("lacks the input 'mask'; it has ids"));
}

TEST_F(Model, AllUnsupportedOpsAreListedAtOnce) {
  OnnxModel model;
  model.input("x", {1, 1, 4, 4}).node("Loop", {"x"}, {"a"}).node("RandomNormalLike", {"a"}, {"b"});
  model.node("Resize", {"b"}, {"c"}, {{"mode", "cubic"}}).node("Relu", {"c"}, {"d"}, {{"new", 1}});
  model.node("Tanh", {"d"}, {"e"}).node("Add", {"e", "e"}, {"y"});
  model.graph().mutable_node(4)->set_domain("com.example");
  model.node("MaxPool", {"y"}, {"z"}, {{"kernel_shape", Shape{2, 2, 2}}});
  const Outcome outcome = check(model);
  EXPECT_EQ(outcome.exit, 3);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("Loop: control flow"), HasSubstr("mode = cubic")));
  EXPECT_THAT(json(), HasSubstr(R"(["Loop","MaxPool","RandomNormalLike","Relu","Resize","Tanh"])"));
  EXPECT_EQ(check(OnnxModel(22).input("x", {2}).node("Relu", {"x"}, {"y"})).exit, 3);
}

TEST_F(Model, NodesMayBeOutOfOrderButNotInACycle) {
  OnnxModel model = two_layers();
  model.graph().mutable_node()->SwapElements(0, 3);
  EXPECT_EQ(check(model).exit, 0);
  model.graph().mutable_node(3)->set_input(0, "logits");
  EXPECT_THAT(rejection(model), HasSubstr("model.onnx: the graph has a cycle"));
  model.graph().mutable_node(3)->set_input(0, "nowhere");
  EXPECT_THAT(rejection(model), HasSubstr("reads 'nowhere', which nothing makes"));
  EXPECT_THAT(rejection(two_layers().node("Relu", {"x"}, {"hidden"})), HasSubstr("already exists"));
}

TEST_F(Model, SizesThatLieAreRefusedBeforeTheyAreAllocated) {
  const auto relu_of = [](OnnxModel model) { return model.node("Relu", {"w"}, {"y"}); };
  EXPECT_THAT(rejection(relu_of(OnnxModel().weight("w", {1 << 20, 1 << 20}, {1}))),
              HasSubstr("tensor 'w': it claims to be f32[1048576,1048576]"));
  EXPECT_THAT(rejection(relu_of(OnnxModel().weight("w", {1L << 32, 1L << 32}, {}))),
              HasSubstr("too many elements"));
  EXPECT_THAT(rejection(relu_of(OnnxModel().input("w", {1 << 20, 1 << 20}))),
              HasSubstr("too large"));
  EXPECT_THAT(
      rejection(OnnxModel().integers("s", {1e6, 1e6}).node("ConstantOfShape", {"s"}, {"y"})),
      HasSubstr("too large"));

  // Each pair of bytes is an empty node, which takes a hundred times as much once it is parsed.
  std::string nodes(1 << 23, 0);
  for (size_t i = 0; i < nodes.size(); i += 2) nodes[i] = 0x0A;
  EXPECT_THAT(check(scratch.write("nodes.onnx", "\x3A\x80\x80\x80\x04" + nodes)).err,
              HasSubstr("far more entries than a real file of its size"));
}

TEST_F(Model, ExternalDataComesOnlyFromTheModelsFolder) {
  const std::array<float, 3> numbers{9, 1, 2};
  const std::string bytes(reinterpret_cast<const char*>(numbers.data()), sizeof numbers);
  scratch.write("model/weights/w.bin", bytes);
  fs::create_symlink(scratch.write("outside.bin", bytes), scratch / "model/link.bin");
  const auto saved = [&](const std::string& location, const std::string& offset) {
    OnnxModel model;
    model.weight("w", {2}, {}).node("Relu", {"w"}, {"y"});
    onnx::TensorProto& w = *model.graph().mutable_initializer(0);
    w.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair("location", location), {"offset", offset}}) {
      auto& entry = *w.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    return model.save(scratch, "model/model.onnx");
  };
  EXPECT_EQ(*to_value(model::read_model(saved("weights/w.bin", "4")).weights["w"]).floats,
            (std::vector<double>{1, 2}));
  for (const std::string& location : Names{"../outside.bin", scratch / "outside.bin", "link.bin"}) {
    EXPECT_THAT(check(saved(location, "0")).err, HasSubstr("outside the model's folder"));
  }
  EXPECT_THAT(check(saved("weights/w.bin", "5")).err, HasSubstr("which has only 12"));
  EXPECT_THAT(check(saved("weights/w.bin", "-4")).err, HasSubstr("is no offset"));
  EXPECT_THAT(check(saved("absent.bin", "0")).err, HasSubstr("'absent.bin': No such file"));
}

TEST_F(Model, NoTruncationPassesAndNoDamageIsBlamedOnABackend) {
  OnnxModel model;
  model.input("x", {1, 2, 5, 5}).weight("w", {2, 1, 2, 2}).integers("shape", {0, -1});
  model.node("Conv", {"x", "w"}, {"c"}, {{"group", 2}, {"pads", Shape{1, 0, 0, 1}}});
  model.node("Transpose", {"c"}, {"t"}, {{"perm", Shape{0, 2, 3, 1}}});
  model.node("Reshape", {"t", "shape"}, {"r"}).node("Softmax", {"r"}, {"y"}, {{"axis", 1}});
  const std::string whole = model.proto.SerializeAsString();
  const auto outcome_of = [&](const std::string& bytes) {
    std::ofstream(scratch / "damaged.onnx") << bytes;
    return lockstep({"model", scratch / "damaged.onnx", "--backend", "cpu"});
  };
  ASSERT_EQ(outcome_of(whole).exit, 0);
  Random random(0, 0);
  for (size_t i = 0; i < whole.size(); ++i) {
    ASSERT_EQ(outcome_of(whole.substr(0, i)).exit, 2) << "cut at " << i;
    std::string damaged = whole;
    damaged[i] = char(damaged[i] ^ 1 << random.below(8));
    const Outcome outcome = outcome_of(damaged);
    ASSERT_NE(outcome.exit, 1) << "damage at " << i << outcome.out << outcome.err;
  }
}

TEST_F(Model, TheExportedModelsPass) {
  const fs::path models = LOCKSTEP_SHARED_DATA "/models";
  if (!fs::exists(models)) GTEST_SKIP() << models << " is missing";
  Names backends{"--backend", "ref", "--backend", "cpu"};
  if (is_required("opencl")) backends.insert(backends.end(), {"--backend", "opencl"});
  for (const auto& folder : fs::directory_iterator(models)) {
    const Outcome outcome = check(folder.path(), backends);
    EXPECT_EQ(outcome.exit, 0) << outcome.out << outcome.err;
    EXPECT_THAT(outcome.out, HasSubstr("stored"));
  }
}

TEST_F(Model, OnnxsOwnTestsPassOrHaveNoVerdict) {
  const fs::path data = "/usr/share/libonnx-testdata/data";
  if (!fs::exists(data) && !is_required("onnx-testdata")) GTEST_SKIP() << data << " is missing";
  std::map<std::string, int> passed;
  for (const char* suite : {"node", "pytorch-converted", "pytorch-operator"}) {
    for (const auto& folder : fs::directory_iterator(data / suite)) {
      const Outcome outcome =
          lockstep({"model", folder.path(), "--backend", "ref", "--backend", "cpu"});
      EXPECT_THAT(outcome.exit, testing::AnyOf(0, 3)) << folder << outcome.out << outcome.err;
      passed[suite] += outcome.exit == 0 ? 1 : 0;
    }
  }
  EXPECT_GE(passed["node"], 600);
  EXPECT_GE(passed["pytorch-converted"] + passed["pytorch-operator"], 92);
}

/// The real library, where `ci/onnxruntime` or the user has installed it.
class OnnxRuntime : public Model {
 protected:
  void SetUp() override {
    if (!std::getenv("LOCKSTEP_ONNXRUNTIME") && !is_required("onnxruntime")) {
      GTEST_SKIP() << "LOCKSTEP_ONNXRUNTIME is not set";
    }
  }
  const Names runtime{"--backend", "onnxruntime"};
};

TEST_F(OnnxRuntime, ItAgreesOnWhatOnnxsTestsLeaveOut) {
  OnnxModel m(21);
  m.input("x", {2, 4, 9, 7}).input("line", {2, 4, 11}).input("steps", {5, 3, 4});
  m.weight("filters", {4, 3, 3, 2}).weight("taps", {6, 2, 3}).weight("b4", {4}).weight("b6", {6});
  m.node("ConvTranspose", {"x", "filters", "b6"}, {"a"},
         {{"group", 2}, {"strides", Shape{3, 2}}, {"output_padding", Shape{2, 1}}});
  m.node("Conv", {"line", "taps", "b6"}, {"b"},
         {{"group", 2}, {"auto_pad", "SAME_LOWER"}, {"strides", Shape{2}}});
  m.node("GroupNormalization", {"x", "b4", "b4"}, {"c"}, {{"num_groups", 2}});
  m.integers("sizes", {2, 4, 20, 5}).integers("pads", {0, 1, -2, 0, 3, 4});
  m.node("Resize", {"x", "", "", "sizes"}, {"d"}, {{"mode", "linear"}});
  m.node("Pad", {"line", "pads"}, {"e"}, {{"mode", "wrap"}});
  m.node("Split", {"line"}, {"f", "g"}, {{"axis", -1}, {"num_outputs", 2}});
  m.node("Gelu", {"x"}, {"h"}, {{"approximate", "tanh"}}).node("Mish", {"x"}, {"i"});
  m.weight("lengths", {3}, {5, 2, 3}, onnx::TensorProto::INT32).weight("state", {1, 3, 6});
  m.weight("lw", {1, 24, 4}).weight("lr", {1, 24, 6}).weight("lb", {1, 48}).weight("p", {1, 18});
  m.node("LSTM", {"steps", "lw", "lr", "lb", "lengths", "state", "state", "p"}, {"j", "k", "l"},
         {{"hidden_size", 6}, {"direction", "reverse"}});
  m.weight("gw", {2, 18, 4}).weight("gr", {2, 18, 6}).weight("gb", {2, 36});
  m.node("GRU", {"steps", "gw", "gr", "gb", "lengths"}, {"m", "n"},
         {{"hidden_size", 6}, {"direction", "bidirectional"}});
  const Outcome outcome = check(m, {"--backend", "onnxruntime", "--backend", "cpu"});
  EXPECT_EQ(outcome.exit, 0) << outcome.out << outcome.err;
  EXPECT_THAT(outcome.out, AllOf(ContainsRegex("onnxruntime +10 nodes passed"),
                                 ContainsRegex("exposed: [0-9]+ kernels on CPU")));
}

TEST_F(OnnxRuntime, ItsOnePassVarianceIsFoundInANodeAndInAFusion) {
  OnnxModel start;
  start.input("x", {2, 8, 256}).weight("mean", {}, {1000}).weight("g", {256}).weight("b", {256});
  start.node("Add", {"x", "mean"}, {"far"});
  EXPECT_EQ(
      check(OnnxModel(start).node("LayerNormalization", {"x", "g", "b"}, {"y"}), runtime).exit, 0);
  Outcome outcome =
      check(OnnxModel(start).node("LayerNormalization", {"far", "g", "b"}, {"y"}), runtime);
  EXPECT_EQ(outcome.exit, 1);
  EXPECT_THAT(outcome.out, HasSubstr("in node make_y (LayerNormalization) on onnxruntime"));

  // Spelled out it takes two passes, until the optimiser fuses it.
  const OnnxAttributes last{{"axes", Shape{-1}}};
  start.weight("two", {}, {2}).weight("epsilon", {}, {1e-5});
  start.node("ReduceMean", {"far"}, {"m"}, last).node("Sub", {"far", "m"}, {"d"});
  start.node("Pow", {"d", "two"}, {"dd"}).node("ReduceMean", {"dd"}, {"v"}, last);
  start.node("Add", {"v", "epsilon"}, {"ve"}).node("Sqrt", {"ve"}, {"s"});
  start.node("Div", {"d", "s"}, {"n"}).node("Mul", {"n", "g"}, {"ng"});
  outcome = check(start.node("Add", {"ng", "b"}, {"y"}), runtime);
  EXPECT_EQ(outcome.exit, 1);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("look at the graph optimisations"),
                                 HasSubstr("10 nodes passed, 0 failed")));
}

TEST_F(OnnxRuntime, NoFusionIsBlamedForWhatTheModelMagnifies) {
  // Its sigmoid is 0 down there, which is within that node's tolerance.
  OnnxModel model;
  model.input("x", {64}).weight("far", {}, {40}).node("Sub", {"x", "far"}, {"low"});
  const Outcome outcome =
      check(model.node("Sigmoid", {"low"}, {"p"}).node("Log", {"p"}, {"y"}), runtime);
  EXPECT_EQ(outcome.exit, 1);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("without optimisations too"),
                                 HasSubstr("infinity first appears in make_y")));
}

TEST_F(OnnxRuntime, SixteenBitTensorsThatItKeepsWiderAreNoFault) {
  OnnxModel model;
  model.input("x", {8, 64}, onnx::TensorProto::FLOAT16).node("Exp", {"x"}, {"e"});
  model.node("Mul", {"e", "x"}, {"m"}).node("Softmax", {"m"}, {"y"});
  const Outcome outcome = check(model, runtime);
  EXPECT_EQ(outcome.exit, 0) << outcome.out << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("pass only if their inputs were wider"));
}

TEST_F(OnnxRuntime, AnInputThatOnlyShowsATypeMayHaveAnyShape) {
  OnnxModel model;
  model.input("x", {2}).input("like", {3, 4}).node("CastLike", {"x", "like"}, {"same"});
  model.node("Exp", {"same"}, {"y"}).save(scratch);
  store("input_0.pb", {2}, {1, 2});
  store("input_1.pb", {1}, {0});
  const Outcome outcome = check(scratch.path(), runtime);
  EXPECT_EQ(outcome.exit, 0) << outcome.out << outcome.err;
}

TEST_F(OnnxRuntime, TheExportedModelsPass) {
  const fs::path models = LOCKSTEP_SHARED_DATA "/models";
  if (!fs::exists(models)) GTEST_SKIP() << models << " is missing";
  for (const auto& folder : fs::directory_iterator(models)) {
    const Outcome outcome = check(folder.path() / "model.onnx", runtime);
    EXPECT_EQ(outcome.exit, 0) << outcome.out << outcome.err;
  }
}

TEST_F(OnnxRuntime, AnAttributeThatItRefusesIsNoFailure) {
  OnnxModel model;
  model.input("x", {1, 1, 6, 6}).weight("w", {1, 1, 2, 2});
  model.node("Conv", {"x", "w"}, {"y"}, {{"auto_pad", "SAME_UPPER"}, {"dilations", Shape{2, 2}}});
  const Outcome outcome = check(model, {"--backend", "onnxruntime"});
  EXPECT_EQ(outcome.exit, 3);
  EXPECT_THAT(outcome.out, HasSubstr("Dilation not supported"));
}

TEST_F(OnnxRuntime, AProviderThatItLacksIsNoPass) {
  const Outcome outcome =
      check(two_layers(), {"--backend", "cpu", "--backend", "onnxruntime", "--provider", "Abacus"});
  EXPECT_EQ(outcome.exit, 3);
  EXPECT_THAT(outcome.out, ContainsRegex("no provider Abacus; it has .*CPU"));
}

TEST_F(Model, TheDocumentListsEverySupportedOp) {
  const std::string document = read_file(fs::path(LOCKSTEP_TEST_DATA) / "../../../docs/onnx.md");
  for (const std::string& op : model::supported_ops()) {
    EXPECT_THAT(document, testing::AnyOf(HasSubstr(" " + op + ","), HasSubstr(" " + op + " |")));
  }
}

TEST_F(Model, AMissingOnnxRuntimeIsNoPass) {
  const char* set = std::getenv("LOCKSTEP_ONNXRUNTIME");
  const std::string before = set ? set : "";
  setenv("LOCKSTEP_ONNXRUNTIME", (scratch / "absent.so").c_str(), 1);
  const Outcome outcome = check(two_layers(), {"--backend", "onnxruntime"});
  before.empty() ? unsetenv("LOCKSTEP_ONNXRUNTIME")
                 : setenv("LOCKSTEP_ONNXRUNTIME", before.c_str(), 1);
  EXPECT_EQ(outcome.exit, 3);
  EXPECT_THAT(outcome.out, AllOf(HasSubstr("onnxruntime is unavailable"), HasSubstr("absent.so")));
}

}  // namespace
}  // namespace lockstep::model_test
