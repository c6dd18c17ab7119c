#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Plan reduce(const Device& device, const Call& call) {
  const Shape& x = call.shape(0);
  const Shape y = reduced_with_axes_kept(call);
  Shape others = x;
  for (size_t axis = 0; axis < x.size(); ++axis) others[axis] /= y[axis];
  const Walk kept = walk_of(y, strides_of(x));
  const Walk reduced = walk_of(others, strides_of(x));
  const bool mean = call.op == "reduce_mean";
  const Launch launch = Launch::per_group(device, mean ? "reduce_sum" : call.op, kept.count);
  if (call.op == "reduce_max") {
    return {[=](const Arguments& a) { launch(a.in(0), a.out(0), kept, reduced); }};
  }
  if (call.op == "reduce_max_grad") {
    return {
        [=](const Arguments& a) { launch(a.in(0), a.in(1), a.in(2), a.out(0), kept, reduced); }};
  }
  const float divisor = mean ? float(reduced.count) : 1;
  return {[=](const Arguments& a) { launch(a.in(0), a.out(0), kept, reduced, divisor); }};
}

const Register<SharedKernel> reduce_kernels({
    {"reduce_sum", "tree", reduce},
    {"reduce_mean", "tree", reduce},
    {"reduce_max", "tree", reduce},
    {"reduce_max_grad", "tree", reduce},
});

}  // namespace
}  // namespace lockstep
