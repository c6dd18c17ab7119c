#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Plan inference(const Device& device, const Call& call) {
  const Axis axis = around_axis(call.shape(0), 1);
  const auto epsilon = float(call.real("epsilon"));
  const Launch launch = Launch::per_item(device, "batch_norm", call.outputs[0].count());
  return {[=](const Arguments& a) {
    launch(a.in(0), a.in(1), a.in(2), a.in(3), a.in(4), a.out(0), axis, epsilon);
  }};
}

Plan training(const Device& device, const Call& call) {
  const Axis axis = around_axis(call.shape(0), 1);
  const auto epsilon = float(call.real("epsilon"));
  const auto momentum = float(call.real("momentum"));
  const Launch launch = Launch::per_group(device, "batch_norm_training", axis.size);
  return {[=](const Arguments& a) {
    launch(a.in(0), a.in(1), a.in(2), a.out(0), a.out(1), a.out(2), a.out(3), a.out(4), axis,
           epsilon, momentum);
  }};
}

template <bool in_training>
Plan batch_norm_gradient(const Device& device, const Call& call) {
  const Axis axis = around_axis(call.shape(0), 1);
  const auto epsilon = float(call.real("epsilon"));
  const Launch launch = Launch::per_group(device, "batch_norm_grad", axis.size);
  return {[=](const Arguments& a) {
    launch(a.in(0), a.in(1), a.in(2), a.in(3), a.in(4), a.out(0), a.out(1), a.out(2), axis, epsilon,
           int32_t{in_training});
  }};
}

const Register<SharedKernel> batch_norm_kernels({
    {"batch_norm", "plain", inference},
    {"batch_norm_grad", "tree", batch_norm_gradient<false>},
    {"batch_norm_training", "tree", training},
    {"batch_norm_training_grad", "tree", batch_norm_gradient<true>},
});

}  // namespace
}  // namespace lockstep
