#include "engine/backends/cpu/cpu.hpp"
#include "engine/backends/cpu/simd.hpp"

namespace lockstep::cpu {
namespace {

/// A thread owns a range of columns and adds the rows in order.
Prepared ordered(const Call& call) {
  return Plan{[updates = around_axis(call.shape(2), 1)](const Arguments& a) {
    const int parts = threads_for(ceil_div(updates.size, 16), 16 * updates.outer);
    for_parts(parts, updates.size, [&](int, Index begin, Index end) {
      for (Index row = 0; row < updates.outer; ++row) {
        float* target = a.out(0) + a.in<int32_t>(1)[row] * updates.size + begin;
        simd().add(target, a.in(2) + row * updates.size + begin, target, end - begin);
      }
    });
  }};
}

Prepared atomic(const Call& call) {
  return Plan{[updates = around_axis(call.shape(2), 1)](const Arguments& a) {
    for_each(updates.outer, updates.size, [&](Index row) {
      float* target = a.out(0) + a.in<int32_t>(1)[row] * updates.size;
      const float* update = a.in(2) + row * updates.size;
      for (Index j = 0; j < updates.size; ++j) {
#pragma omp atomic
        target[j] += update[j];
      }
    });
  }};
}

const Register<CpuKernel> scatter_add_kernels({
    {"scatter_add", "ordered", ordered},
    {"scatter_add", "atomic", atomic, {.deterministic = false}},
});

}  // namespace
}  // namespace lockstep::cpu
