#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Plan dropout(const Device& device, const Call& call) {
  const Index count = call.outputs[0].count();
  const auto stream = uint32_t(call.integer("stream"));
  const uint32_t threshold = dropout_threshold(call);
  const auto gain = float(1 / (1 - call.real("ratio")));
  return {[=,
           launch = Launch::per_item(device, "dropout", ceil_div(count, 4))](const Arguments& a) {
    launch(a.in(0), a.in<int32_t>(1), a.in<int32_t>(2), a.out(0), count, stream, threshold, gain);
  }};
}

const Register<SharedKernel> dropout_kernels(SharedKernel{"dropout", "philox", dropout});

}  // namespace
}  // namespace lockstep
