#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Plan tiled(const Device& device, const Call& call) {
  const Product product = product_of(call);
  const Walk left = stack_of(call, 0);
  const Walk right = stack_of(call, 1);
  const Launch launch = Launch::per_group(device, "matmul", tiles_of(product) * left.count);
  return {[=](const Arguments& a) {
    launch(a.in(0), a.in(1), a.in(2), a.out(0), product, left, right);
  }};
}

const Register<SharedKernel> matmul_kernels({{"matmul", "tiled", tiled},
                                             {"linear", "tiled", tiled}});

}  // namespace
}  // namespace lockstep
