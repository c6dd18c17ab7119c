#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Plan tiled(DeviceBackend& device, const Call& call) {
  const Product product = product_of(call);
  constexpr Index tile = Index{TILE_SIDE} * TILE_REPEAT;
  const Index tiles = ceil_div(product.rows, tile) * ceil_div(product.columns, tile);
  return {[=, launch = Launch::per_group(device, "matmul", tiles)](const Arguments& a) {
    launch(a.in(0), a.in(1), a.in(2), a.out(0), product);
  }};
}

const Register<SharedKernel> rows({{"matmul", "tiled", tiled}, {"linear", "tiled", tiled}});

}  // namespace
}  // namespace lockstep
