#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

template <int32_t logarithm>
Plan softmax(const Device& device, const Call& call) {
  const Axis axis = around_axis(call.shape(0), call.integer("axis"));
  const Launch launch = Launch::per_group(device, "softmax", axis.outer * axis.inner);
  return {[=](const Arguments& a) { launch(a.in(0), a.out(0), axis, logarithm); }};
}

template <int32_t logarithm>
Plan softmax_grad(const Device& device, const Call& call) {
  const Axis axis = around_axis(call.shape(0), call.integer("axis"));
  const Launch launch = Launch::per_group(device, "softmax_grad", axis.outer * axis.inner);
  return {[=](const Arguments& a) { launch(a.in(0), a.in(1), a.out(0), axis, logarithm); }};
}

Plan cross_entropy(const Device& device, const Call& call) {
  const Axis axis = around_axis(call.shape(0), 1);
  const Launch terms = Launch::per_group(device, "cross_entropy_terms", axis.outer);
  return summed_from_workspace(device, axis.outer, [=](const Arguments& a) {
    terms(a.in(0), a.in<int32_t>(1), a.workspace, axis);
  });
}

Plan cross_entropy_grad(const Device& device, const Call& call) {
  const Axis axis = around_axis(call.shape(0), 1);
  const Launch launch = Launch::per_group(device, call.op, axis.outer);
  return {[=](const Arguments& a) { launch(a.in(0), a.in<int32_t>(1), a.in(2), a.out(0), axis); }};
}

const Register<SharedKernel> softmax_kernels({
    {"softmax", "tree", softmax<0>},
    {"softmax_grad", "tree", softmax_grad<0>},
    {"log_softmax", "tree", softmax<1>},
    {"log_softmax_grad", "tree", softmax_grad<1>},
    {"cross_entropy", "tree", cross_entropy},
    {"cross_entropy_grad", "tree", cross_entropy_grad},
});

}  // namespace
}  // namespace lockstep
