#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Plan softmax(DeviceBackend& device, const Call& call) {
  const Axis axis = around_axis(call.shape(0), call.integer("axis"));
  const Launch launch = Launch::per_group(device, call.op, axis.outer * axis.inner);
  return {[=](const Arguments& a) { launch(a.in(0), a.out(0), axis); }};
}

Plan softmax_grad(DeviceBackend& device, const Call& call) {
  const Axis axis = around_axis(call.shape(0), call.integer("axis"));
  const Launch launch = Launch::per_group(device, call.op, axis.outer * axis.inner);
  return {[=](const Arguments& a) { launch(a.in(0), a.in(1), a.out(0), axis); }};
}

Plan cross_entropy(DeviceBackend& device, const Call& call) {
  const Axis axis = around_axis(call.shape(0), 1);
  const Launch terms = Launch::per_group(device, "cross_entropy_terms", axis.outer);
  const Launch total = Launch::per_group(device, "channel_sum", 1);
  return {[=](const Arguments& a) {
            terms(a.in(0), a.in<int32_t>(1), a.workspace, axis);
            total(a.workspace, a.out(0), Axis{axis.outer, 1, 1});
          },
          size_t(axis.outer) * sizeof(float)};
}

Plan cross_entropy_grad(DeviceBackend& device, const Call& call) {
  const Axis axis = around_axis(call.shape(0), 1);
  const Launch launch = Launch::per_group(device, call.op, axis.outer);
  return {[=](const Arguments& a) { launch(a.in(0), a.in<int32_t>(1), a.in(2), a.out(0), axis); }};
}

const Register<SharedKernel> rows({
    {"softmax", "tree", softmax},
    {"softmax_grad", "tree", softmax_grad},
    {"cross_entropy", "tree", cross_entropy},
    {"cross_entropy_grad", "tree", cross_entropy_grad},
});

}  // namespace
}  // namespace lockstep
