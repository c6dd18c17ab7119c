#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Plan layer_norm_forward(const Device& device, const Call& call) {
  const Index width = call.inputs[1].count();
  const Index rows = call.inputs[0].count() / width;
  const auto epsilon = float(call.real("epsilon"));
  return {[=, launch = Launch::per_group(device, call.op, rows)](const Arguments& a) {
    launch(a.in(0), a.in(1), a.in(2), a.out(0), a.out(1), a.out(2), rows, width, epsilon);
  }};
}

Plan layer_norm_gradient(const Device& device, const Call& call) {
  const Index width = call.inputs[1].count();
  const Index rows = call.inputs[0].count() / width;
  const Launch input = Launch::per_group(device, call.op, rows);
  const Launch parameters = Launch::per_group(device, "layer_norm_parameter_grads", width);
  return {[=](const Arguments& a) {
    input(a.in(0), a.in(1), a.in(2), a.in(3), a.in(4), a.out(0), rows, width);
    parameters(a.in(0), a.in(2), a.in(3), a.in(4), a.out(1), a.out(2), rows, width);
  }};
}

const Register<SharedKernel> layer_norm_kernels({{"layer_norm", "tree", layer_norm_forward},
                                                 {"layer_norm_grad", "tree", layer_norm_gradient}});

}  // namespace
}  // namespace lockstep
