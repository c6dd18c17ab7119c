// Both kernels visit one tap of every window at a time, so their inner loops have no bounds checks.

#include <limits>

#include "engine/backends/cpu/cpu.hpp"

namespace lockstep::cpu {
namespace {

/// Calls visit(offset in a plane of x, offset in a plane of y) for each tap of each window.
/// Any one window's taps come in row-major order.
template <class Visit>
void for_each_tap(const Window g, Visit visit) {
  for (Index p = 0; p < g.kernel_height; ++p) {
    const Index top = p * g.dilation_y - g.pad_top;
    const auto [i0, i1] = windows_inside(top, g.stride_y, g.height, g.out_height);
    for (Index q = 0; q < g.kernel_width; ++q) {
      const Index left = q * g.dilation_x - g.pad_left;
      const auto [j0, j1] = windows_inside(left, g.stride_x, g.width, g.out_width);
      for (Index i = i0; i < i1; ++i) {
        const Index row = (top + i * g.stride_y) * g.width + left;
        const Index windows = i * g.out_width;
        // A stride that the compiler knows lets it vectorise the usual case.
        if (g.stride_x == 2) {
          for (Index j = j0; j < j1; ++j) visit(row + j * 2, windows + j);
        } else {
          for (Index j = j0; j < j1; ++j) visit(row + j * g.stride_x, windows + j);
        }
      }
    }
  }
}

void pool_plane(const Window& g, const float* __restrict x, float* __restrict y) {
  std::fill_n(y, g.out_height * g.out_width, -std::numeric_limits<float>::infinity());
  for_each_tap(g, [&](Index from, Index to) {
    const float value = x[from];
    const float best = y[to];
    y[to] = (value > best) | (value != value) ? value : best;
  });
}

/// `unclaimed` starts as dy, and the first tap that equals its window's maximum takes all of it.
void unpool_plane(const Window& g, const float* __restrict x, const float* __restrict y,
                  float* __restrict unclaimed, float* __restrict dx) {
  std::fill_n(dx, g.height * g.width, 0.0F);
  for_each_tap(g, [&](Index from, Index to) {
    const float value = x[from];
    const float gradient = unclaimed[to];
    const bool wins = (value == y[to]) | (value != value);
    dx[from] += wins ? gradient : 0.0F;
    unclaimed[to] = wins ? 0.0F : gradient;
  });
}

Prepared max_pool_forward(const Call& call) {
  return Plan{[g = window_of(call)](const Arguments& a) {
    const Index area = g.height * g.width;
    for_each(g.batch * g.channels, area, [&](Index plane) {
      pool_plane(g, a.in(0) + plane * area, a.out(0) + plane * g.out_height * g.out_width);
    });
  }};
}

Prepared max_pool_gradient(const Call& call) {
  const Window g = window_of(call);
  const Index area = g.height * g.width;
  const Index windows = g.out_height * g.out_width;
  const int parts = threads_for(g.batch * g.channels, area);
  const Index scratch_size = windows + 32;  // keeps the threads out of each other's cache lines
  return Plan{[=](const Arguments& a) {
                for_parts(parts, g.batch * g.channels, [&](int part, Index begin, Index end) {
                  float* unclaimed = static_cast<float*>(a.workspace) + part * scratch_size;
                  for (Index plane = begin; plane < end; ++plane) {
                    std::copy_n(a.in(2) + plane * windows, windows, unclaimed);
                    unpool_plane(g, a.in(0) + plane * area, a.in(1) + plane * windows, unclaimed,
                                 a.out(0) + plane * area);
                  }
                });
              },
              size_t(parts * scratch_size) * sizeof(float)};
}

const Register<CpuKernel> max_pool2d_kernels({{"max_pool2d", "taps", max_pool_forward},
                                              {"max_pool2d_grad", "taps", max_pool_gradient}});

}  // namespace
}  // namespace lockstep::cpu
