#include "engine/backends/cpu/cpu.hpp"
#include "engine/backends/cpu/simd.hpp"

namespace lockstep::cpu {
namespace {

template <auto function>
Prepared unary(const Call& call) {
  return Plan{[count = call.outputs[0].count()](const Arguments& a) {
    for_ranges(count, [&](Index i, Index n) { (simd().*function)(a.in(0) + i, a.out(0) + i, n); });
  }};
}

template <auto function>
Prepared binary(const Call& call) {
  if (call.shape(0) != call.shape(1)) return Declined{"this kernel does not broadcast"};
  return Plan{[count = call.outputs[0].count()](const Arguments& a) {
    for_ranges(count, [&](Index i, Index n) {
      (simd().*function)(a.in(0) + i, a.in(1) + i, a.out(0) + i, n);
    });
  }};
}

const Register<CpuKernel> elementwise_kernels({
    {"relu", "simd", unary<&Simd::relu>},
    {"relu_grad", "simd", binary<&Simd::relu_grad>},
    {"add", "simd", binary<&Simd::add>, {}, true},
});

}  // namespace
}  // namespace lockstep::cpu
