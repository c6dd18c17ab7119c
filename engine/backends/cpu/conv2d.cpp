// Convolution as one matrix product for each image and group. A thread takes whole images, so its
// matrix of patches stays in its own cache.

#include <cstring>

#include "engine/backends/cpu/blas.hpp"
#include "engine/backends/cpu/cpu.hpp"
#include "engine/backends/cpu/simd.hpp"

namespace lockstep::cpu {
namespace {

/// Runs are short, so they are moved in blocks of a fixed size, which need no loop of their own.
constexpr Index block = 8;

/// One group of one image is a task: y[filters, positions] = w[filters, taps] patches[taps,
/// positions].
struct Convolution {
  Window g;
  Index channels = g.channels / g.groups;
  Index filters = g.filters / g.groups;
  Index taps = channels * g.kernel_height * g.kernel_width;
  Index positions = g.out_height * g.out_width;
  Index tasks = g.batch * g.groups;
  int parts = threads_for(tasks, taps* positions);

  Index x_size() const { return channels * g.height * g.width; }
  Index y_size() const { return filters * positions; }
  Index w_size() const { return filters * taps; }
  Index patches_size() const { return taps * positions; }
  bool padded() const {
    return g.pad_top > 0 || g.pad_left > 0 ||
           (g.out_height - 1) * g.stride_y + (g.kernel_height - 1) * g.dilation_y >= g.height ||
           (g.out_width - 1) * g.stride_x + (g.kernel_width - 1) * g.dilation_x >= g.width;
  }

  /// Calls run(offset in x, offset in the patches, length) for each row of each tap, less padding.
  template <class Run>
  void for_each_run(Run run) const {
    // Copies, since the compiler must assume that `run` changes any member.
    const Window w = g;
    const Index plane = w.height * w.width;
    const Index per_channel = w.kernel_height * w.kernel_width * positions;
    const Index end = channels * plane;
    for (Index q = 0; q < w.kernel_width; ++q) {
      const Index left = q * w.dilation_x - w.pad_left;
      const auto [j0, j1] = windows_inside(left, w.stride_x, w.width, w.out_width);
      for (Index p = 0; j0 < j1 && p < w.kernel_height; ++p) {
        const Index top = p * w.dilation_y - w.pad_top;
        const auto [i0, i1] = windows_inside(top, w.stride_y, w.height, w.out_height);
        const Index corner = top * w.width + left + j0 * w.stride_x;
        Index tap = (p * w.kernel_width + q) * positions + j0;
        for (Index channel = 0; channel < end; channel += plane, tap += per_channel) {
          for (Index i = i0; i < i1; ++i) {
            run(channel + corner + i * w.stride_y * w.width, tap + i * w.out_width, j1 - j0);
          }
        }
      }
    }
  }

  void gather(const float* __restrict x, float* __restrict patches) const {
    if (padded()) std::fill_n(patches, patches_size(), 0.0F);
    for_each_run([=, stride = g.stride_x](Index from, Index to, Index length) {
      Index j = 0;
      for (; stride == 1 && j + block <= length; j += block) {
        std::memcpy(patches + to + j, x + from + j, block * sizeof(float));
      }
      for (; j < length; ++j) patches[to + j] = x[from + j * stride];
    });
  }

  void scatter(const float* __restrict patches, float* __restrict x) const {
    std::fill_n(x, x_size(), 0.0F);
    for_each_run([=, stride = g.stride_x](Index to, Index from, Index length) {
      Index j = 0;
      for (; stride == 1 && j + block <= length; j += block) {
#pragma omp simd
        for (Index k = 0; k < block; ++k) x[to + j + k] += patches[from + j + k];
      }
      for (; j < length; ++j) x[to + j * stride] += patches[from + j];
    });
  }
};

/// A plan that calls work(arguments, task, whether it is its thread's first, scratch memory).
template <class Work>
Prepared for_tasks(const Convolution& c, Index scratch_size, Work work) {
  if (auto refusal = too_large_for_blas({c.filters, c.taps, c.positions})) return *refusal;
  return Plan{[=](const Arguments& a) {
                for_parts(c.parts, c.tasks, [&](int part, Index begin, Index end) {
                  float* scratch = static_cast<float*>(a.workspace) + part * scratch_size;
                  for (Index task = begin; task < end; ++task) {
                    work(a, task, task == begin, scratch);
                  }
                });
              },
              size_t(c.parts * scratch_size) * sizeof(float)};
}

Prepared forward(const Call& call) {
  const Convolution c{window_of(call)};
  return for_tasks(c, c.patches_size(), [c](const Arguments& a, Index task, bool, float* patches) {
    const Index group = task % c.g.groups;
    float* y = a.out(0) + task * c.y_size();
    const float* bias = a.in(2);
    for (Index m = 0; bias && m < c.filters; ++m) {
      std::fill_n(y + m * c.positions, c.positions, bias[group * c.filters + m]);
    }
    c.gather(a.in(0) + task * c.x_size(), patches);
    gemm(c.filters, c.positions, c.taps, {a.in(1) + group * c.w_size(), c.taps},
         {patches, c.positions}, y, c.positions, bias != nullptr);
  });
}

Prepared grad_input(const Call& call) {
  const Convolution c{window_of(call)};
  return for_tasks(c, c.patches_size(), [c](const Arguments& a, Index task, bool, float* patches) {
    gemm(c.taps, c.positions, c.filters, {a.in(0) + task % c.g.groups * c.w_size(), c.taps, true},
         {a.in(1) + task * c.y_size(), c.positions}, patches, c.positions, false);
    c.scatter(patches, a.out(0) + task * c.x_size());
  });
}

Prepared grad_weight(const Call& call) {
  const Convolution c{window_of(call)};
  const Index weights = c.w_size() * c.g.groups;
  const Index scratch_size = weights + c.patches_size();
  Prepared partial_sums =
      for_tasks(c, scratch_size, [=](const Arguments& a, Index task, bool first, float* dw) {
        if (first) std::fill_n(dw, weights, 0.0F);
        float* patches = dw + weights;
        c.gather(a.in(0) + task * c.x_size(), patches);
        gemm(c.filters, c.taps, c.positions, {a.in(1) + task * c.y_size(), c.positions},
             {patches, c.positions, true}, dw + task % c.g.groups * c.w_size(), c.taps, true);
      });
  if (auto* plan = std::get_if<Plan>(&partial_sums)) {
    // The threads' sums are added in a fixed order, so that every run gives the same bits.
    plan->run = [=, sum_parts = plan->run](const Arguments& a) {
      sum_parts(a);
      const auto* parts = static_cast<const float*>(a.workspace);
      std::copy_n(parts, weights, a.out(0));
      for (int part = 1; part < c.parts; ++part) {
        simd().add(a.out(0), parts + part * scratch_size, a.out(0), weights);
      }
    };
  }
  return partial_sums;
}

const Register<Row> rows({
    {"conv2d", "im2col", forward},
    {"conv2d_grad_input", "im2col", grad_input},
    {"conv2d_grad_weight", "im2col", grad_weight},
});

}  // namespace
}  // namespace lockstep::cpu
