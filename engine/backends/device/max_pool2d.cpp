#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Plan max_pool2d_forward(const Device& device, const Call& call) {
  const Launch launch = Launch::per_item(device, call.op, call.outputs[0].count());
  return {[launch, window = window_of(call)](const Arguments& a) {
    launch(a.in(0), a.out(0), window);
  }};
}

Plan max_pool2d_gradient(const Device& device, const Call& call) {
  const Launch launch = Launch::per_item(device, call.op, call.outputs[0].count());
  return {[launch, window = window_of(call)](const Arguments& a) {
    launch(a.in(0), a.in(2), a.out(0), window);
  }};
}

const Register<SharedKernel> max_pool2d_kernels({
    {"max_pool2d", "plain", max_pool2d_forward},
    {"max_pool2d_grad", "plain", max_pool2d_gradient},
});

}  // namespace
}  // namespace lockstep
