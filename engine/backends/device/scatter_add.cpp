#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

template <bool atomic>
Plan scatter_add(const Device& device, const Call& call) {
  const Index rows = call.shape(2)[0];
  const Index width = call.shape(2)[1];
  const Launch launch = atomic ? Launch::per_item(device, "scatter_add_atomic", rows * width)
                               : Launch::per_item(device, "scatter_add_ordered", width);
  return {[=](const Arguments& a) { launch(a.in<int32_t>(1), a.in(2), a.out(0), rows, width); }};
}

const Register<SharedKernel> scatter_add_kernels({
    {"scatter_add", "ordered", scatter_add<false>},
    {"scatter_add", "atomic", scatter_add<true>, {.deterministic = false}},
});

}  // namespace
}  // namespace lockstep
