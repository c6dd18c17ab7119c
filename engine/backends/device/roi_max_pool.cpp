#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Regions regions_of(const Call& call) {
  const Shape& x = call.shape(0);
  return {x[0], x[1], x[2], x[3], call.shape(1)[1], call.list("bins")[0], call.list("bins")[1]};
}

Plan roi_max_pool_forward(const Device& device, const Call& call) {
  const Launch launch = Launch::per_item(device, call.op, call.outputs[0].count());
  return {[launch, g = regions_of(call), scale = float(call.real("scale"))](const Arguments& a) {
    launch(a.in(0), a.in<int32_t>(1), a.out(0), g, scale);
  }};
}

Plan roi_max_pool_gradient(const Device& device, const Call& call) {
  const Regions g = regions_of(call);
  const auto scale = float(call.real("scale"));
  const Launch launch = Launch::per_item(device, call.op, g.batch * g.channels);
  return downcast_from_workspace(device, call.outputs[0].count(), [=](const Arguments& a) {
    launch(a.in(0), a.in<int32_t>(1), a.in(2), a.workspace, g, scale);
  });
}

const Register<SharedKernel> roi_max_pool_kernels({{"roi_max_pool", "plain", roi_max_pool_forward},
                                                   {"roi_max_pool_grad", "ordered",
                                                    roi_max_pool_gradient}});

}  // namespace
}  // namespace lockstep
