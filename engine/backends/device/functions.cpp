#include "engine/backends/device/device.hpp"
#include "engine/backends/device/kernels/formulas.h"

namespace lockstep {
namespace {

Walk walk_over(const Call& call, size_t input) {
  return broadcast_walk(call.shape(input), call.outputs[0].shape);
}

template <Formula which>
Plan map_function(const Device& device, const Call& call) {
  const size_t second = call.inputs.size() - 1;
  const Launch launch = Launch::per_item(device, "map_function", call.outputs[0].count());
  return {[=, a_walk = walk_over(call, 0), b_walk = walk_over(call, second)](const Arguments& a) {
    launch(a.in(0), a.in(second), a.out(0), a_walk, b_walk, int32_t{which});
  }};
}

Plan select(const Device& device, const Call& call) {
  const std::array walks{walk_over(call, 0), walk_over(call, 1), walk_over(call, 2)};
  const Launch launch = Launch::per_item(device, "select_elements", call.outputs[0].count());
  return {[=](const Arguments& a) {
    launch(a.in(0), a.in(1), a.in(2), a.out(0), walks[0], walks[1], walks[2]);
  }};
}

#define FUNCTION_ROW(op) {#op, "map", map_function<formula_##op>},
const Register<SharedKernel> functions_kernels({FOR_EACH_FUNCTION(FUNCTION_ROW){"select", "map",
                                                                                select}});

}  // namespace
}  // namespace lockstep
