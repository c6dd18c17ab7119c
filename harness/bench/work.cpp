#include "harness/bench/work.hpp"

#include <algorithm>

#include "engine/core/op.hpp"

namespace lockstep {

Work work_of(const Call& call) {
  const auto products = find_op(call.op).products;
  Work work{products ? 2 * products(call) : 0, 0};
  for (const auto* tensors : {&call.inputs, &call.outputs}) {
    for (const TensorType& type : *tensors) {
      work.flops = std::max(work.flops, double(type.count()));
      work.bytes += double(type.bytes());
    }
  }
  return work;
}

Work work_of(const Graph& graph) {
  Work total;
  for (const Node& node : graph.nodes()) {
    const Work work = work_of(node.call);
    total.flops += work.flops;
    total.bytes += work.bytes;
  }
  return total;
}

}  // namespace lockstep
