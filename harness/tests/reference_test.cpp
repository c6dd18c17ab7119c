// Checks on the oracle that do not depend on any kernel or golden.

#include <cmath>
#include <set>

#include "engine/backends/ref/ref.hpp"
#include "engine/graph/executor.hpp"
#include "engine/io/hdf5.hpp"
#include "engine/tests/support.hpp"
#include "harness/check/catalog.hpp"

namespace lockstep {
namespace {

using Tensors = std::map<std::string, Tensor>;

/// Runs an op and its gradient rule. Returns the outputs by port, and "dPORT" for each gradient.
Tensors forward_and_backward(const std::string& op_name, const Inputs& inputs,
                             const Attributes& attributes, const Tensor& dy) {
  const OpDef& op = find_op(op_name);
  Graph graph;
  std::vector<ValueId> ids;
  for (const Tensor& input : inputs) {
    const DType dtype = is_real(input.dtype) ? DType::f64 : DType::i32;
    ids.push_back(graph.add_value("in", {dtype, input.shape}, Role::input));
  }
  const std::vector<ValueId> outputs = graph.add_call("op", op_name, ids, attributes);
  const ValueId seed = graph.add_value("dy", graph[outputs[0]].type, Role::input);
  const auto gradients = differentiate(graph, outputs[0], seed, ids);

  ReferenceBackend backend;
  Store store;
  Executor executor(backend, graph, store);
  for (size_t i = 0; i < ids.size(); ++i) executor.write(ids[i], inputs[i].values);
  executor.write(seed, dy.values);
  executor.run();
  Tensors results;
  for (size_t i = 0; i < outputs.size(); ++i) {
    results[op.outputs[i].name] = executor.read(outputs[i]);
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    if (const auto& gradient = gradients[i]) {
      results["d" + op.inputs[i].name] = executor.read(*gradient);
    }
  }
  return results;
}

/// Ties, kinks and values that are not finite have no derivative to approximate.
bool is_smooth(const OpCase& test) {
  return !matches(test.id, {"special", "ties", "masked", "minus_infinity"});
}

void expect_finite_differences(const OpCase& test) {
  const OpDef& op = find_op(test.call.op);
  const Inputs inputs = test.make_inputs();
  Tensor dy(TensorType{DType::f64, test.call.outputs[0].shape});
  for (int64_t i = 0; i < dy.count(); ++i) dy[i] = std::cos(double(i * i));
  const Tensors results = forward_and_backward(op.name, inputs, test.call.attributes, dy);
  ASSERT_TRUE(results.contains("d" + op.inputs[0].name)) << test.id;

  for (size_t port = 0; port < inputs.size(); ++port) {
    const auto gradient = results.find("d" + op.inputs[port].name);
    for (int64_t i = 0; gradient != results.end() && i < inputs[port].count(); ++i) {
      const auto objective = [&](double shift) {
        Inputs moved = inputs;
        moved[port][i] += shift;
        const Expected y = evaluate(test.call, moved)[0];
        double total = 0;
        for (int64_t j = 0; j < y.count(); ++j) total += y[j].value * dy[j];
        return total;
      };
      const double h = 0x1p-20;
      const double slope = (objective(h) - objective(-h)) / (2 * h);
      ASSERT_NEAR(gradient->second[i], slope, 1e-6 * (1 + std::abs(slope)))
          << test.id << ": " << gradient->first << " at " << i;
    }
  }
}

TEST(Reference, EveryGradientRuleMatchesFiniteDifferences) {
  std::set<std::string> unchecked;
  for (const OpDef& op : registered<OpDef>()) {
    if (op.gradient) unchecked.insert(op.name);
  }
  for (const CaseFile& file : load_catalog(shipped("cases"), shipped("golden")).files) {
    for (const OpCase& test : file.ops) {
      if (!test.pinned || !find_op(test.call.op).gradient || !is_smooth(test)) continue;
      expect_finite_differences(test);
      unchecked.erase(test.call.op);
    }
  }
  EXPECT_THAT(unchecked, testing::IsEmpty());
}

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
    const bool counts_steps = find_op(op).inputs.back().name == "step";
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

 private:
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

}  // namespace
}  // namespace lockstep
