#include "engine/backends/cpu/cpu.hpp"
#include "engine/backends/cpu/simd.hpp"

namespace lockstep::cpu {
namespace {

Prepared dropout(const Call& call) {
  const Index count = call.outputs[0].count();
  const auto stream = uint32_t(call.integer("stream"));
  const uint32_t threshold = dropout_threshold(call);
  const auto gain = float(1 / (1 - call.real("ratio")));
  return Plan{[=](const Arguments& a) {
    const DropoutMask mask{*a.in<uint32_t>(1), stream, *a.in<uint32_t>(2), threshold, gain};
    for_ranges(ceil_div(count, 4), [&](Index block, Index blocks) {
      simd().dropout(mask, a.in(0), a.out(0), 4 * block, std::min(4 * blocks, count - 4 * block));
    });
  }};
}

const Register<CpuKernel> dropout_kernels(CpuKernel{"dropout", "philox", dropout});

}  // namespace
}  // namespace lockstep::cpu
