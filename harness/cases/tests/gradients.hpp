#pragma once

#include "engine/backends/ref/ref.hpp"
#include "engine/graph/executor.hpp"

namespace lockstep {

using Tensors = std::map<std::string, Tensor>;

/// Runs an op and its gradient rule. Returns the outputs by port, and "dPORT" for each gradient.
inline Tensors forward_and_backward(const std::string& op_name, const Inputs& inputs,
                                    const Attributes& attributes, const Tensor& dy) {
  const OpDef& op = find_op(op_name);
  Graph graph(0, {DType::f64});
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

}  // namespace lockstep
