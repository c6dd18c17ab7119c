#include "engine/backends/cpu/cpu.hpp"
#include "engine/backends/cpu/simd.hpp"

namespace lockstep::cpu {
namespace {

Prepared channel_sum(const Call& call) {
  return Plan{[axis = around_axis(call.shape(0), 1)](const Arguments& a) {
    float* y = a.out(0);
    const int parts = threads_for(axis.size, axis.outer * axis.inner);
    for_parts(parts, axis.size, [&](int, Index begin, Index end) {
      std::fill(y + begin, y + end, 0.0F);
      for (Index n = 0; n < axis.outer; ++n) {
        const float* x = a.in(0) + n * axis.size * axis.inner;
        if (axis.inner == 1) {
          simd().add(y + begin, x + begin, y + begin, end - begin);
        } else {
          for (Index c = begin; c < end; ++c) y[c] += simd().sum(x + c * axis.inner, axis.inner);
        }
      }
    });
  }};
}

const Register<CpuKernel> channel_sum_kernels(CpuKernel{"channel_sum", "simd", channel_sum});

}  // namespace
}  // namespace lockstep::cpu
