#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Plan forward(const Device& device, const Call& call) {
  const Launch launch = Launch::per_item(device, call.op, call.outputs[0].count());
  return {[launch, window = window_of(call)](const Arguments& a) {
    launch(a.in(0), a.out(0), window);
  }};
}

Plan gradient(const Device& device, const Call& call) {
  const Launch launch = Launch::per_item(device, call.op, call.outputs[0].count());
  return {[launch, window = window_of(call)](const Arguments& a) {
    launch(a.in(0), a.in(2), a.out(0), window);
  }};
}

const Register<SharedKernel> rows({
    {"max_pool2d", "plain", forward},
    {"max_pool2d_grad", "plain", gradient},
});

}  // namespace
}  // namespace lockstep
