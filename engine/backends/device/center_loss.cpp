#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Plan loss(const Device& device, const Call& call) {
  const Index rows = call.shape(0)[0];
  const Index width = call.shape(0)[1];
  const auto weight = float(call.real("lambda") / double(2 * rows));
  const Launch terms = Launch::per_group(device, "center_loss_terms", rows);
  return summed_from_workspace(device, rows, [=](const Arguments& a) {
    terms(a.in(0), a.in<int32_t>(1), a.in(2), a.workspace, rows, width, weight);
  });
}

Plan center_loss_gradient(const Device& device, const Call& call) {
  const Index rows = call.shape(0)[0];
  const Index width = call.shape(0)[1];
  const auto weight = float(call.real("lambda") / double(rows));
  return {[=, launch = Launch::per_item(device, call.op, rows * width)](const Arguments& a) {
    launch(a.in(0), a.in<int32_t>(1), a.in(2), a.in(3), a.out(0), rows, width, weight);
  }};
}

Plan shifts(const Device& device, const Call& call) {
  const Index rows = call.shape(0)[0];
  const Index width = call.shape(0)[1];
  const auto alpha = float(call.real("alpha"));
  return {[=, launch = Launch::per_group(device, call.op, rows)](const Arguments& a) {
    launch(a.in(0), a.in<int32_t>(1), a.in(2), a.out(0), rows, width, alpha);
  }};
}

const Register<SharedKernel> center_loss_kernels({
    {"center_loss", "tree", loss},
    {"center_loss_grad", "plain", center_loss_gradient},
    {"center_shifts", "plain", shifts},
});

}  // namespace
}  // namespace lockstep
