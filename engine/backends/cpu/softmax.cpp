#include <cmath>

#include "engine/backends/cpu/cpu.hpp"
#include "engine/backends/cpu/simd.hpp"

namespace lockstep::cpu {
namespace {

/// A plan that calls work(arguments, a line's first flat index, scratch memory for one line).
template <class Work>
Plan for_lines(Axis axis, Work work) {
  const Index lines = axis.outer * axis.inner;
  const int parts = threads_for(lines, axis.size);
  return {[=](const Arguments& a) {
            for_parts(parts, lines, [&](int part, Index begin, Index end) {
              float* scratch = static_cast<float*>(a.workspace) + part * axis.size;
              for (Index line = begin; line < end; ++line) {
                work(a, line / axis.inner * axis.size * axis.inner + line % axis.inner, scratch);
              }
            });
          },
          size_t(parts * axis.size) * sizeof(float)};
}

Prepared softmax(const Call& call) {
  const Axis axis = around_axis(call.shape(0), call.integer("axis"));
  return for_lines(axis, [=](const Arguments& a, Index first, float* line) {
    const float* x = a.in(0) + first;
    float* y = a.out(0) + first;
    for (Index k = 0; k < axis.size; ++k) line[k] = x[k * axis.inner];
    simd().shifted_exp(line, line, axis.size);
    const float total = simd().sum(line, axis.size);
    for (Index k = 0; k < axis.size; ++k) y[k * axis.inner] = line[k] / total;
  });
}

Prepared softmax_grad(const Call& call) {
  const Axis axis = around_axis(call.shape(0), call.integer("axis"));
  return for_lines(axis, [=](const Arguments& a, Index first, float* products) {
    const float* y = a.in(0) + first;
    const float* dy = a.in(1) + first;
    float* dx = a.out(0) + first;
    for (Index k = 0; k < axis.size; ++k) products[k] = y[k * axis.inner] * dy[k * axis.inner];
    const float mean = simd().sum(products, axis.size);
    for (Index i = 0; i < axis.size * axis.inner; i += axis.inner) dx[i] = y[i] * (dy[i] - mean);
  });
}

Prepared cross_entropy(const Call& call) {
  const Axis axis = around_axis(call.shape(0), 1);
  const int parts = threads_for(axis.outer, axis.size);
  return Plan{[=](const Arguments& a) {
                auto* losses = static_cast<float*>(a.workspace);
                for_parts(parts, axis.outer, [&](int part, Index begin, Index end) {
                  float* powers = losses + axis.outer + part * axis.size;
                  for (Index row = begin; row < end; ++row) {
                    const float* x = a.in(0) + row * axis.size;
                    const float largest = simd().shifted_exp(x, powers, axis.size);
                    losses[row] = std::log(simd().sum(powers, axis.size)) -
                                  (x[a.in<int32_t>(1)[row]] - largest);
                  }
                });
                *a.out(0) = simd().sum(losses, axis.outer) / float(axis.outer);
              },
              size_t(axis.outer + parts * axis.size) * sizeof(float)};
}

Prepared cross_entropy_grad(const Call& call) {
  return Plan{[axis = around_axis(call.shape(0), 1)](const Arguments& a) {
    const float weight = *a.in(2) / float(axis.outer);
    for_each(axis.outer, axis.size, [&](Index row) {
      float* dx = a.out(0) + row * axis.size;
      simd().shifted_exp(a.in(0) + row * axis.size, dx, axis.size);
      const float total = simd().sum(dx, axis.size);
      const Index label = a.in<int32_t>(1)[row];
      for (Index k = 0; k < axis.size; ++k) dx[k] = (dx[k] / total - float(k == label)) * weight;
    });
  }};
}

const Register<CpuKernel> softmax_kernels({
    {"softmax", "simd", softmax},
    {"softmax_grad", "simd", softmax_grad},
    {"cross_entropy", "simd", cross_entropy},
    {"cross_entropy_grad", "simd", cross_entropy_grad},
});

}  // namespace
}  // namespace lockstep::cpu
