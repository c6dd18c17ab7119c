// The reference against PyTorch's float64 results.

#include "engine/io/hdf5.hpp"
#include "engine/tests/support.hpp"
#include "harness/cases/tests/gradients.hpp"

namespace lockstep {
namespace {

class PyTorch : public testing::Test {
 protected:
  void SetUp() override {
    const std::string file = LOCKSTEP_SHARED_DATA "/torch-ops.h5";
    if (!std::filesystem::exists(file)) GTEST_SKIP() << file << " is missing";
    root_ = read_hdf5(file);
  }

  const Tensors& side(const std::string& group, const char* name) const {
    return root_.groups.at(group).groups.at(name).tensors;
  }

  static void expect_close(std::span<const double> ours, std::span<const double> theirs) {
    ASSERT_EQ(ours.size(), theirs.size());
    for (size_t i = 0; i < ours.size(); ++i) {
      EXPECT_NEAR(ours[i], theirs[i], 1e-12 * (1 + std::abs(theirs[i]))) << "element " << i;
    }
  }

  /// `names` are PyTorch's for our inputs. `renamed` maps its outputs to ours where they differ.
  void expect_same(const std::string& group, const std::string& op,
                   const std::vector<std::string>& names, const Attributes& attributes,
                   const std::map<std::string, std::string>& renamed = {}) {
    Inputs inputs;
    for (const std::string& name : names) inputs.push_back(side(group, "in").at(name));
    Tensors ours = forward_and_backward(op, inputs, attributes, side(group, "in").at("dy"));
    for (size_t i = 0; i < names.size(); ++i) ours.emplace(find_op(op).inputs[i].name, inputs[i]);
    ASSERT_GE(side(group, "out").size(), 2);
    for (const auto& [name, theirs] : side(group, "out")) {
      SCOPED_TRACE(name);
      const Tensor& result = ours.at(renamed.contains(name) ? renamed.at(name) : name);
      EXPECT_EQ(result.shape, theirs.shape);
      expect_close(result.values, theirs.values);
    }
  }

  /// Six steps from a state of zeros.
  void expect_same_steps(const std::string& op, size_t states, double rate,
                         const Attributes& attributes) {
    const bool counts_steps = op.starts_with("adam");
    const Tensor& gradients = side(op, "in").at("gradients");
    const Tensor& w = side(op, "in").at("w");
    Inputs inputs(2 + states, Tensor(w.type()));
    inputs[0] = w;
    inputs.emplace_back(TensorType{DType::f64, {}}, std::vector{rate});
    if (counts_steps) inputs.emplace_back(TensorType{DType::i32, {}});
    std::vector<TensorType> types;
    for (const Tensor& input : inputs) types.push_back(input.type());
    for (int64_t step = 0; step < gradients.shape[0]; ++step) {
      std::copy_n(&gradients(step, 0), w.count(), inputs[1].values.begin());
      if (counts_steps) inputs.back()[0] += 1;
      const Outputs outputs = evaluate(make_call(op, types, attributes), inputs);
      for (size_t i = 0; i < outputs.size(); ++i) {
        inputs[find_op(op).updated_input(i)] = outputs[i].tensor(DType::f64);
      }
      expect_close(inputs[0].values, {&side(op, "out").at("w")(step, 0), w.values.size()});
    }
  }

  /// Three bidirectional layers on ragged sequences. PyTorch's tensors are brought into our form
  /// by ops, so that the gradients come back in theirs.
  void expect_same_recurrence(const std::string& op) {
    Graph graph(0, {DType::f64});
    std::map<std::string, ValueId> in;
    for (const auto& [name, tensor] : side(op, "in")) {
      in[name] = graph.add_value(name, tensor.type(), Role::input);
    }
    const auto call = [&](std::string_view name, const std::vector<ValueId>& inputs,
                          Attributes attributes = {}) {
      return graph.add_call("op", name, inputs, std::move(attributes))[0];
    };
    const auto part = [&](ValueId x, int64_t from, int64_t to) {
      return call("slice", {x}, {{"starts", Shape{from}}, {"ends", Shape{to}}});
    };
    const auto stacked = [&](const auto& of_direction) {
      const ValueId forward = of_direction("");
      Shape shape = graph[forward].type.shape;
      shape.insert(shape.begin(), 2);
      return graph.view(call("concat", {forward, of_direction("_reverse")}, {{"axis", int64_t{0}}}),
                        shape);
    };
    const Attributes swap{{"order", Shape{1, 0, 2}}};
    ValueId y = call("transpose", {in.at("x")}, swap);
    for (int64_t layer = 0; layer < 3; ++layer) {
      const auto named = [&](const char* kind) {
        return [&, kind](const char* direction) {
          return in.at(fmt::format("{}_l{}{}", kind, layer, direction));
        };
      };
      const ValueId bias = stacked([&](const char* direction) {
        const ValueId own = named("bias_ih")(direction);
        const ValueId recurrent = named("bias_hh")(direction);
        const ValueId both = call("add", {own, recurrent});
        return op == "lstm"
                   ? both
                   : call("concat", {part(both, 0, 6), part(own, 6, 9), part(recurrent, 6, 9)});
      });
      std::vector inputs{y, stacked(named("weight_ih")), stacked(named("weight_hh")), bias,
                         in.at("lengths")};
      for (const char* state : {"h0", "c0"}) {
        if (in.contains(state)) inputs.push_back(part(in.at(state), 2 * layer, 2 * layer + 2));
      }
      y = call(op, inputs);
    }
    y = call("transpose", {y}, swap);

    std::map<std::string, ValueId> ours{{"y", y}};
    std::vector<ValueId> sources;
    for (const auto& [name, id] : in) {
      if (name != "dy" && name != "lengths") sources.push_back(id);
    }
    const auto gradients = differentiate(graph, y, in.at("dy"), sources);
    for (size_t i = 0; i < sources.size(); ++i) {
      ours["d" + graph[sources[i]].name] = gradients[i].value_or(y);
    }
    ReferenceBackend backend;
    Store store;
    Executor executor(backend, graph, store);
    for (const auto& [name, id] : in) executor.write(id, side(op, "in").at(name).values);
    executor.run();
    ASSERT_EQ(side(op, "out").size(), ours.size());
    for (const auto& [name, theirs] : side(op, "out")) {
      SCOPED_TRACE(name);
      expect_close(executor.read(ours.at(name)).values, theirs.values);
    }
  }

  Group root_;
};

TEST_F(PyTorch, Linear) { expect_same("linear", "linear", {"x", "w", "b"}, {}); }

TEST_F(PyTorch, Convolution) {
  expect_same("conv2d", "conv2d", {"x", "w", "b"},
              {{"strides", Shape{3, 2}},
               {"pads", Shape{1, 2, 1, 2}},
               {"dilations", Shape{1, 2}},
               {"groups", int64_t{2}}});
}

TEST_F(PyTorch, MaxPooling) {
  expect_same("max_pool", "max_pool2d", {"x"},
              {{"kernel", Shape{3, 3}},
               {"strides", Shape{2, 2}},
               {"pads", Shape{1, 1, 1, 1}},
               {"ceil_mode", true}});
}

TEST_F(PyTorch, BatchNorm) {
  const std::vector<std::string> names{"x", "w", "b", "running_mean", "running_var"};
  expect_same("batch_norm_train", "batch_norm_training", names,
              {{"momentum", 0.3}, {"epsilon", 1e-3}},
              {{"dw", "dscale"}, {"db", "dbias"}, {"running_var", "running_variance"}});
  expect_same(
      "batch_norm_infer", "batch_norm", names, {{"epsilon", 1e-3}},
      {{"dw", "dscale"}, {"db", "dbias"}, {"running_mean", "mean"}, {"running_var", "variance"}});
}

TEST_F(PyTorch, CrossEntropy) {
  expect_same("cross_entropy", "cross_entropy", {"x", "target"}, {}, {{"y", "loss"}});
}

TEST_F(PyTorch, Sgd) {
  expect_same_steps("sgd", 1, 0.1, {{"momentum", 0.9}, {"weight_decay", 0.01}});
}

TEST_F(PyTorch, Adam) { expect_same_steps("adam", 2, 0.1, {}); }

TEST_F(PyTorch, AdamW) {
  expect_same_steps("adamw", 2, 0.1,
                    {{"beta1", 0.8}, {"beta2", 0.95}, {"epsilon", 1e-6}, {"weight_decay", 0.1}});
}

TEST_F(PyTorch, RmsProp) {
  expect_same_steps("rmsprop", 1, 0.01, {{"alpha", 0.9}, {"epsilon", 1e-6}});
}

TEST_F(PyTorch, AveragePooling) {
  expect_same("avg_pool", "avg_pool2d", {"x"},
              {{"kernel", Shape{3, 3}},
               {"strides", Shape{2, 2}},
               {"pads", Shape{1, 1, 1, 1}},
               {"ceil_mode", true},
               {"count_padding", true}});
}

TEST_F(PyTorch, LayerNorm) {
  expect_same("layer_norm", "layer_norm", {"x", "w", "b"}, {{"epsilon", 1e-3}},
              {{"dw", "dscale"}, {"db", "dbias"}});
}

TEST_F(PyTorch, Embedding) {
  expect_same("embedding", "embedding", {"w", "index"}, {{"padding_index", int64_t{1}}},
              {{"dw", "dtable"}});
}

TEST_F(PyTorch, Attention) {
  expect_same("attention", "attention", {"q", "k", "v"}, {{"causal", true}});
}

TEST_F(PyTorch, BinaryCrossEntropy) {
  expect_same("binary_cross_entropy", "binary_cross_entropy", {"x", "target"}, {}, {{"y", "loss"}});
}

TEST_F(PyTorch, SmoothL1) {
  expect_same("smooth_l1", "smooth_l1", {"x", "target"}, {{"beta", 0.5}}, {{"y", "loss"}});
}

TEST_F(PyTorch, Lstm) { expect_same_recurrence("lstm"); }
TEST_F(PyTorch, Gru) { expect_same_recurrence("gru"); }

TEST_F(PyTorch, EveryCaseInTheFileHasATestAbove) {
  EXPECT_THAT(
      root_.groups,
      testing::Each(testing::Key(testing::AnyOfArray<std::string>(
          {"linear", "conv2d", "max_pool", "avg_pool", "batch_norm_train", "batch_norm_infer",
           "layer_norm", "embedding", "attention", "cross_entropy", "binary_cross_entropy",
           "smooth_l1", "lstm", "gru", "sgd", "adam", "adamw", "rmsprop"}))));
}

}  // namespace
}  // namespace lockstep
