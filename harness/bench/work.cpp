#include "harness/bench/work.hpp"

#include <algorithm>

#include "engine/backends/geometry.hpp"
#include "engine/core/op.hpp"

namespace lockstep {
namespace {

double elements_of(const Call& call, std::string_view port) {
  const std::vector<Port>& ports = find_op(call.op).inputs;
  return double(call.inputs[std::ranges::find(ports, port, &Port::name) - ports.begin()].count());
}

/// The terms in the call's sums of products, or 0 for an op of another kind.
double terms_of(const Call& call) {
  // A composite op's gradient has two products for each of the forward pass's.
  const double passes = call.op.ends_with("_grad") ? 2 : 1;
  if (call.op.starts_with("conv2d")) {
    const Window g = window_of(call);
    const Index taps = g.channels / g.groups * g.kernel_height * g.kernel_width;
    return double(g.batch * g.filters * g.out_height * g.out_width) * double(taps);
  }
  if (call.op == "matmul" || call.op == "linear") {
    return double(call.outputs[0].count()) * double(product_of(call).depth);
  }
  if (call.op.starts_with("lstm") || call.op.starts_with("gru")) {
    const Shape& x = call.shape(call.op.ends_with("_grad") ? 1 : 0);
    const auto tokens = double(x[0] * x[1]);
    return passes * tokens * (elements_of(call, "w") + elements_of(call, "r"));
  }
  if (call.op.starts_with("attention")) {
    return passes * double(call.shape(0)[2]) * (elements_of(call, "k") + elements_of(call, "v"));
  }
  return 0;
}

}  // namespace

Work work_of(const Call& call) {
  Work work{2 * terms_of(call), 0};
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
