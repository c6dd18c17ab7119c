// Softmax, batch norm and layer norm.

#include <algorithm>
#include <array>

#include "planted.hpp"

namespace planted {
namespace {

enum Flaw : uint8_t {
  none,
  two_ulp_exp,
  folded,
  axis_ignored,
  maximum_kept,
  large_keeps_maximum,
  maximum_skips_tail,
  online_by_blocks,
  coarse_exp,
  shifts_its_input,
  rows_in_16_bits,
  shared_scratch,
  biased_running_variance,
  momentum_reversed,
  epsilon_outside,
  large_default_epsilon,
  one_pass_variance,
  tail_left_out,
  rows_left_over,
  long_keeps_maximum,
  long_in_one_pass,
  features_in_one_pass,
  zero_momentum_unset,
};

/// Elements that are evenly spaced, in stretches of `run`.
struct Line {
  Index start, count, stride, run = 1;
  Index operator[](Index k) const { return start + k / run * stride + k % run; }
};

float exponential(const Run& run, float x, Index k) {
  const float error = run.has(two_ulp_exp) ? 0x1p-23F : run.has(coarse_exp) ? 2e-5F : 0;
  return std::exp(x) * (k % 2 == 0 ? 1 - error : 1 + error);
}

/// Keeps a running maximum and sum. A first block of nothing but -inf makes both NaN.
float online_total(const float* x, Line line) {
  constexpr Index block = 64;
  float largest = -INFINITY;
  float total = 0;
  for (Index first = 0; first < line.count; first += block) {
    const Index end = std::min(first + block, line.count);
    const float before = largest;
    for (Index k = first; k < end; ++k) largest = std::max(largest, x[line[k]]);
    total *= std::exp(before - largest);
    for (Index k = first; k < end; ++k) total += std::exp(x[line[k]] - largest);
  }
  return total;
}

void softmax(const Run& run) {
  const Axis axis(run.input(0), run.has(axis_ignored) ? -1 : run.integer("axis"));
  const bool shifts = !run.has(maximum_kept) &&
                      (!run.has(large_keeps_maximum) || run.input(0).count <= large) &&
                      (!run.has(long_keeps_maximum) || axis.size <= large);
  const float* x = run.in(0);
  const Index lines = axis.outer * axis.inner;
  static std::array<float, 1 << 17> shared;
  const bool shares = run.has(shared_scratch) && axis.size <= std::ssize(shared);
  float* powers = shares ? shared.data() : run.workspace();
  for (Index n = 0; n < (run.has(rows_in_16_bits) ? uint16_t(lines) : lines); ++n) {
    const Line line{n / axis.inner * axis.size * axis.inner + n % axis.inner, axis.size,
                    axis.inner};
    float largest = shifts ? -INFINITY : 0;
    const bool skips = run.has(maximum_skips_tail) && line.count > vector_width;
    const Index searched = skips ? line.count / 4 * 4 : line.count;
    for (Index k = 0; k < searched && shifts; ++k) largest = std::max(largest, x[line[k]]);
    float total = 0;
    for (Index k = 0; k < line.count; ++k) {
      total += powers[k] = exponential(run, x[line[k]] - largest, k);
    }
    if (run.has(online_by_blocks)) total = online_total(x, line);
    for (Index k = 0; k < line.count; ++k) {
      run.out()[line[k]] = powers[k] / total;
      if (run.has(shifts_its_input)) const_cast<float*>(x)[line[k]] -= largest;
    }
  }
}

struct Statistics {
  float mean, variance, inverse;
};

float inverse_deviation(const Run& run, float variance) {
  const bool forgets = run.has(large_default_epsilon) && run.input(0).count > large;
  const float epsilon = forgets ? 1e-5F : run.real("epsilon");
  return 1 /
         (run.has(epsilon_outside) ? std::sqrt(variance) + epsilon : std::sqrt(variance + epsilon));
}

Statistics statistics_of(const Run& run, Line line) {
  const float* x = run.in(0);
  const auto n = float(line.count);
  if (run.has(tail_left_out) && line.count > 4 * vector_width) line.count -= line.count % 4;
  float total = 0;
  for (Index k = 0; k < line.count; ++k) total += x[line[k]];
  const float mean = total / n;
  const bool one_pass =
      run.has(one_pass_variance) ||
      (run.has(long_in_one_pass) && line.count > 1024 && line.count < large) ||
      (run.has(features_in_one_pass) && run.input(0).rank == 2 &&
       run.input(0).shape[1] > vector_width && run.input(0).shape[0] >= vector_width);
  const float centre = one_pass ? 0 : mean;
  float squares = 0;
  for (Index k = 0; k < line.count; ++k) squares += (x[line[k]] - centre) * (x[line[k]] - centre);
  const float variance = one_pass ? std::max(squares / n - mean * mean, 0.0F) : squares / n;
  return {mean, variance, inverse_deviation(run, variance)};
}

void layer_norm(const Run& run) {
  const Index size = run.input(1).count;
  Index rows = run.input(0).count / size;
  // Each thread takes rows / threads of them, if there are enough to share.
  if (run.has(rows_left_over) && run.threads() > 2 && rows > 64) rows -= rows % run.threads();
  for (Index row = 0; row < rows; ++row) {
    const Statistics s = statistics_of(run, {row * size, size, 1});
    for (Index k = 0; k < size; ++k) {
      run.out()[row * size + k] =
          (run.in(0)[row * size + k] - s.mean) * s.inverse * run.in(1)[k] + run.in(2)[k];
    }
    run.out(1)[row] = s.mean;
    run.out(2)[row] = s.inverse;
  }
}

Line channel(const Axis& x, Index c) {
  return {c * x.inner, x.outer * x.inner, x.size * x.inner, x.inner};
}

void normalize_channel(const Run& run, const Line& line, Index c, float mean, float inverse) {
  const float gain = run.in(1)[c] * inverse;
  for (Index k = 0; k < line.count; ++k) {
    const float x = run.in(0)[line[k]];
    run.out()[line[k]] = run.has(folded) ? x * gain + (run.in(2)[c] - mean * gain)
                                         : (x - mean) * gain + run.in(2)[c];
  }
}

void batch_norm(const Run& run) {
  const Axis x(run.input(0), 1);
  for (Index c = 0; c < x.size; ++c) {
    normalize_channel(run, channel(x, c), c, run.in(3)[c], inverse_deviation(run, run.in(4)[c]));
  }
}

void batch_norm_training(const Run& run) {
  const Axis x(run.input(0), 1);
  float momentum = run.has(momentum_reversed) ? 1 - run.real("momentum") : run.real("momentum");
  if (run.has(zero_momentum_unset) && momentum == 0) momentum = 0.1F;
  const auto n = float(x.outer * x.inner);
  const float correction = run.has(biased_running_variance) ? 1 : n / (n - 1);
  for (Index c = 0; c < x.size; ++c) {
    const Statistics s = statistics_of(run, channel(x, c));
    normalize_channel(run, channel(x, c), c, s.mean, s.inverse);
    run.out(1)[c] = s.mean;
    run.out(2)[c] = s.inverse;
    run.out(3)[c] = (1 - momentum) * run.out(3)[c] + momentum * s.mean;
    run.out(4)[c] = (1 - momentum) * run.out(4)[c] + momentum * s.variance * correction;
  }
}

constexpr const char* by_folding = "honest: batch norm is folded into a scale and a shift";

const Plant plant{
    plain("softmax", softmax),
    plain("layer_norm", layer_norm),
    plain("batch_norm", batch_norm),
    plain("batch_norm_training", batch_norm_training),
    {"two-ulp-exp", "honest: the exponential is good to 2 ulp", "softmax", softmax, two_ulp_exp},
    {"folded", by_folding, "batch_norm", batch_norm, folded},
    {"folded", by_folding, "batch_norm_training", batch_norm_training, folded},
    {"axis-ignored", "convention: the axis is always the last", "softmax", softmax, axis_ignored},
    {"variance-over-n", "convention: the running variance is over n, not n - 1",
     "batch_norm_training", batch_norm_training, biased_running_variance},
    {"momentum-reversed", "convention: the momentum weights the old statistics",
     "batch_norm_training", batch_norm_training, momentum_reversed},
    {"epsilon-outside", "convention: epsilon is outside the root", "batch_norm", batch_norm,
     epsilon_outside},
    {"zero-momentum", "convention: a momentum of zero is taken for none", "batch_norm_training",
     batch_norm_training, zero_momentum_unset},
    {"input-shifted", "buffer: the maximum is subtracted from the input in place", "softmax",
     softmax, shifts_its_input},
    {"statistics-tail", "tail: a long row's last elements miss its statistics", "layer_norm",
     layer_norm, tail_left_out},
    {"maximum-tail", "tail: the search for the maximum skips the last few logits", "softmax",
     softmax, maximum_skips_tail},
    {"large-epsilon", "switch: the kernel for large tensors has the default epsilon", "layer_norm",
     layer_norm, large_default_epsilon},
    {"large-unshifted", "switch: the kernel for large tensors subtracts no maximum", "softmax",
     softmax, large_keeps_maximum},
    {"long-unshifted", "switch: the kernel for long rows subtracts no maximum", "softmax", softmax,
     long_keeps_maximum},
    {"long-one-pass", "switch: rows of a few thousand get their variance in one pass", "layer_norm",
     layer_norm, long_in_one_pass},
    {"features-one-pass", "switch: the kernel for matrices takes the variance in one pass",
     "batch_norm_training", batch_norm_training, features_in_one_pass},
    {"unshifted", "special: no maximum is subtracted", "softmax", softmax, maximum_kept},
    {"masked-block", "special: a first block of 64 logits of -inf gives NaN", "softmax", softmax,
     online_by_blocks},
    {"one-pass-variance", "precision: the variance is a difference of means", "layer_norm",
     layer_norm, one_pass_variance},
    {"coarse-exp", "precision: the exponential is out by 2e-5", "softmax", softmax, coarse_exp},
    {"rows-in-16-bits", "size: the number of rows is a 16-bit grid dimension", "softmax", softmax,
     rows_in_16_bits},
    {"rows-left-over", "race: from 3 threads on, the rows that do not divide evenly are lost",
     "layer_norm", layer_norm, rows_left_over},
    {"shared-scratch", "race: all callers share one static buffer", "softmax", softmax,
     shared_scratch},
};

}  // namespace
}  // namespace planted
