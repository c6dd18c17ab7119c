#include "engine/backends/cpu/cpu.hpp"

namespace lockstep::cpu {
namespace {

/// By rows, since the shared kernel's division for each element is slow on a processor.
Prepared center_loss_gradient(const Call& call) {
  const Index rows = call.shape(0)[0];
  const Index width = call.shape(0)[1];
  const auto weight = float(call.real("lambda") / double(rows));
  return Plan{[=](const Arguments& a) {
    for_each(rows, width, [&, gain = *a.in(3) * weight](Index row) {
      const float* x = a.in(0) + row * width;
      const float* center = a.in(2) + a.in<int32_t>(1)[row] * width;
      std::transform(x, x + width, center, a.out(0) + row * width,
                     [gain](float value, float middle) { return (value - middle) * gain; });
    });
  }};
}

const Register<CpuKernel> center_loss_kernels(CpuKernel{"center_loss_grad", "rows",
                                                        center_loss_gradient});

}  // namespace
}  // namespace lockstep::cpu
