// Every op that is one formula for each element. The formulas are in kernels/pointwise.cl.

#include <algorithm>

#include "engine/backends/device/device.hpp"
#include "engine/backends/device/kernels/formulas.h"
#include "engine/core/op.hpp"

namespace lockstep {
namespace {

/// The op's attribute at this position, or 0.
float parameter(const Call& call, size_t position) {
  const std::vector<AttributeDef>& attributes = find_op(call.op).attributes;
  return position < attributes.size() ? float(call.real(attributes[position].name)) : 0;
}

Plan map(const Device& device, const Call& call, int32_t which) {
  const Shape& y = call.outputs[0].shape;
  const size_t second = std::min<size_t>(1, call.inputs.size() - 1);
  const Walk a_walk = broadcast_walk(call.shape(0), y);
  const Walk b_walk = broadcast_walk(call.shape(second), y);
  const Launch launch = Launch::per_item(device, "map", a_walk.count);
  return {[=, p = parameter(call, 0), q = parameter(call, 1)](const Arguments& a) {
    launch(a.in(0), a.in(second), a.in(2), a.out(0), a_walk, b_walk, which, p, q);
  }};
}

/// The losses take a mean over two inputs. add_squares adds a sum over its first to its second.
Plan fold(const Device& device, const Call& call, int32_t which) {
  const bool mean = which != formula_add_squares;
  const Index count = call.inputs[0].count();
  const Index parts = std::min<Index>(ceil_div(count, 1024), 2048);
  const Launch terms = Launch::per_group(device, "fold", parts);
  const Launch total = Launch::per_group(device.wide(), "add_terms", 1);
  return {[=, p = parameter(call, 0)](const Arguments& a) {
            terms(a.in(0), a.in(mean ? 1 : 0), a.workspace, count, parts, which, p);
            total(a.workspace, mean ? nullptr : a.in(1), a.out(0), parts, mean ? float(count) : 1);
          },
          size_t(parts) * sizeof(float)};
}

template <auto plan, Formula which>
Plan with_formula(const Device& device, const Call& call) {
  return plan(device, call, which);
}

#define MAP_ROW(op) {#op, "map", with_formula<map, formula_##op>},
#define FOLD_ROW(op) {#op, "tree", with_formula<fold, formula_##op>},
const Register<SharedKernel> pointwise_kernels({FOR_EACH_MAP(MAP_ROW) FOR_EACH_FOLD(FOLD_ROW)});

}  // namespace
}  // namespace lockstep
