#include "engine/backends/cpu/cpu.hpp"

namespace lockstep::cpu {
namespace {

/// By rows, since the shared kernel's division for each element is slow on a processor.
Prepared one_hot(const Call& call) {
  return Plan{
      [count = call.inputs[0].count(), classes = call.integer("classes")](const Arguments& a) {
        for_each(count, classes, [&](Index row) {
          float* y = a.out(0) + row * classes;
          std::fill_n(y, classes, 0.0F);
          const Index hot = a.in<int32_t>(0)[row];
          if (hot >= 0 && hot < classes) y[hot] = 1;
        });
      }};
}

const Register<CpuKernel> embedding_kernels(CpuKernel{"one_hot", "rows", one_hot});

}  // namespace
}  // namespace lockstep::cpu
