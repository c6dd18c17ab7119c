#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Plan conv2d_forward(const Device& device, const Call& call) {
  const Launch launch = Launch::per_item(device, call.op, call.outputs[0].count());
  return {[launch, window = window_of(call)](const Arguments& a) {
    launch(a.in(0), a.in(1), a.in(2), a.out(0), window);
  }};
}

template <auto geometry>
Plan conv2d_gradient(const Device& device, const Call& call) {
  const Launch launch = geometry(device, call.op, call.outputs[0].count());
  return {[launch, window = window_of(call)](const Arguments& a) {
    launch(a.in(0), a.in(1), a.out(0), window);
  }};
}

Plan serial_grad_weight(const Device& device, const Call& call) {
  const Launch launch =
      Launch::per_item(device, "conv2d_grad_weight_serial", call.outputs[0].count());
  return {[launch, window = window_of(call)](const Arguments& a) {
    launch(a.in(0), a.in(1), a.out(0), window);
  }};
}

const char* has_many_terms(const Call& call) {
  const Window g = window_of(call);
  return g.batch * g.out_height * g.out_width > 512 ? "a weight has enough terms for a whole group"
                                                    : nullptr;
}

const Register<SharedKernel> conv2d_kernels({
    {"conv2d", "direct", conv2d_forward},
    {"conv2d_grad_input", "direct", conv2d_gradient<Launch::per_item>},
    {"conv2d_grad_weight", "serial", serial_grad_weight, {}, has_many_terms},
    {"conv2d_grad_weight", "direct", conv2d_gradient<Launch::per_group>},
});

}  // namespace
}  // namespace lockstep
