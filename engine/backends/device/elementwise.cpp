#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

/// For a device function with the op's name that takes its inputs, its output and their count.
Plan elementwise(DeviceBackend& device, const Call& call) {
  const Index count = call.outputs[0].count();
  return {[=, launch = Launch::per_item(device, call.op, count)](const Arguments& a) {
    if (a.inputs.size() == 1) {
      launch(a.in(0), a.out(0), count);
    } else {
      launch(a.in(0), a.in(1), a.out(0), count);
    }
  }};
}

Plan increment(DeviceBackend& device, const Call&) {
  return {[launch = Launch::per_item(device, "increment", 1)](const Arguments& a) {
    launch(a.out<int32_t>(0));
  }};
}

const Register<SharedKernel> rows({
    {"relu", "plain", elementwise},
    {"relu_grad", "plain", elementwise},
    {"add", "plain", elementwise},
    {"increment", "plain", increment},
});

}  // namespace
}  // namespace lockstep
