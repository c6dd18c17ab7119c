// The usual pooling: 2 by 2 windows that tile the image. Each pair of rows gives one row, in one
// pass that the compiler vectorises.

#include <array>
#include <bit>
#include <optional>

#include "engine/backends/cpu/cpu.hpp"

namespace lockstep::cpu {
namespace {

std::optional<Declined> objection_to(const Window& g) {
  const bool tiles = g.kernel_height == 2 && g.kernel_width == 2 && g.stride_y == 2 &&
                     g.stride_x == 2 && g.dilation_y == 1 && g.dilation_x == 1 && g.pad_top == 0 &&
                     g.pad_left == 0 && g.height == 2 * g.out_height && g.width == 2 * g.out_width;
  if (tiles) return std::nullopt;
  return Declined{"the windows must be 2 by 2, and tile the image"};
}

/// With masks, since a branch would be a guess at noise.
float larger(float best, float value) {
  const uint32_t wins = -uint32_t((value > best) | (value != value));
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) & wins) |
                              (std::bit_cast<uint32_t>(best) & ~wins));
}

/// Calls visit(offset in x of a window's upper row, offset of its lower row, offset in y).
template <class Visit>
void for_each_window(const Window& g, Visit visit) {
  const Index pairs = g.batch * g.channels * g.out_height;
  const Index width = g.out_width;
  for_parts(threads_for(pairs, 4 * width), pairs, [=](int, Index begin, Index end) {
    const Visit own = visit;  // so that no store can seem to change its pointers
    for (Index pair = begin; pair < end; ++pair) {
#pragma omp simd
      for (Index j = 0; j < width; ++j) {
        own(4 * pair * width + 2 * j, (4 * pair + 2) * width + 2 * j, pair * width + j);
      }
    }
  });
}

Prepared pairs_forward(const Call& call) {
  const Window g = window_of(call);
  if (auto refusal = objection_to(g)) return *refusal;
  return Plan{[g](const Arguments& a) {
    for_each_window(g, [x = a.in(0), y = a.out(0)](Index upper, Index lower, Index window) {
      y[window] = larger(larger(x[upper], x[upper + 1]), larger(x[lower], x[lower + 1]));
    });
  }};
}

Prepared pairs_gradient(const Call& call) {
  const Window g = window_of(call);
  if (auto refusal = objection_to(g)) return *refusal;
  return Plan{[g](const Arguments& a) {
    for_each_window(g, [x = a.in(0), y = a.in(1), dy = a.in(2), dx = a.out(0)](
                           Index upper, Index lower, Index window) {
      // The first tap that equals the maximum takes all of the gradient.
      auto unclaimed = std::bit_cast<uint32_t>(dy[window]);
      const auto claim = [&, best = y[window]](float value) {
        const uint32_t share = unclaimed & -uint32_t((value == best) | (value != value));
        unclaimed ^= share;
        return std::bit_cast<float>(share);
      };
      const std::array shares{claim(x[upper]), claim(x[upper + 1]), claim(x[lower]),
                              claim(x[lower + 1])};
      dx[upper] = shares[0];
      dx[upper + 1] = shares[1];
      dx[lower] = shares[2];
      dx[lower + 1] = shares[3];
    });
  }};
}

const Register<CpuKernel> max_pool2d_pairs_kernels(
    {{.op = "max_pool2d", .path = "pairs", .prepare = pairs_forward, .partial = true},
     {.op = "max_pool2d_grad", .path = "pairs", .prepare = pairs_gradient, .partial = true}});

}  // namespace
}  // namespace lockstep::cpu
