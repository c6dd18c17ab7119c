#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Plan pool(const Device& device, const Call& call) {
  const Launch launch = Launch::per_item(device, call.op, call.outputs[0].count());
  const Index count_padding = call.flag("count_padding") ? 1 : 0;
  return {[=, window = window_of(call)](const Arguments& a) {
    launch(a.in(0), a.out(0), window, count_padding);
  }};
}

const Register<SharedKernel> avg_pool2d_kernels({{"avg_pool2d", "plain", pool},
                                                 {"avg_pool2d_grad", "plain", pool}});

}  // namespace
}  // namespace lockstep
