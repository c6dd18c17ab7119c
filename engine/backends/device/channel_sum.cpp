#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Plan channel_sum(const Device& device, const Call& call) {
  const Axis axis = around_axis(call.shape(0), 1);
  return {[=, launch = Launch::per_group(device, "channel_sum", axis.size)](const Arguments& a) {
    launch(a.in(0), a.out(0), axis);
  }};
}

const Register<SharedKernel> channel_sum_kernels(SharedKernel{"channel_sum", "tree", channel_sum});

}  // namespace
}  // namespace lockstep
