#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Plan forward(const Device& device, const Call& call) {
  const Launch launch = Launch::per_item(device, call.op, call.outputs[0].count());
  return {[launch, window = window_of(call)](const Arguments& a) {
    launch(a.in(0), a.in(1), a.in(2), a.out(0), window);
  }};
}

template <auto geometry>
Plan gradient(const Device& device, const Call& call) {
  const Launch launch = geometry(device, call.op, call.outputs[0].count());
  return {[launch, window = window_of(call)](const Arguments& a) {
    launch(a.in(0), a.in(1), a.out(0), window);
  }};
}

const Register<SharedKernel> rows({
    {"conv2d", "direct", forward},
    {"conv2d_grad_input", "direct", gradient<Launch::per_item>},
    {"conv2d_grad_weight", "direct", gradient<Launch::per_group>},
});

}  // namespace
}  // namespace lockstep
