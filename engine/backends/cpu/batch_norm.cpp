// A thread takes a range of channels and walks the batch in memory order, once for each pass.

#include <cmath>

#include "engine/backends/cpu/cpu.hpp"

namespace lockstep::cpu {
namespace {

struct Channels {
  Axis axis;
  Index begin, end;

  float count() const { return float(axis.outer * axis.inner); }

  template <class Work>
  void each_channel(Work work) const {
    for (Index c = begin; c < end; ++c) work(c);
  }

  /// Calls work(channel, flat index).
  template <class Work>
  void each_element(Work work) const {
    for (Index n = 0; n < axis.outer; ++n) {
      if (axis.inner == 1) {
        for (Index c = begin; c < end; ++c) work(c, n * axis.size + c);
        continue;
      }
      for (Index c = begin; c < end; ++c) {
        const Index first = (n * axis.size + c) * axis.inner;
        for (Index i = first; i < first + axis.inner; ++i) work(c, i);
      }
    }
  }

  /// totals[c] = the sum of term(c, flat index) over channel c.
  template <class Term>
  void sum(float* totals, Term term) const {
    std::fill(totals + begin, totals + end, 0.0F);
    if (axis.inner == 1) return each_element([&](Index c, Index i) { totals[c] += term(c, i); });
    for (Index c = begin; c < end; ++c) {
      for (Index n = 0; n < axis.outer; ++n) {
        const Index first = (n * axis.size + c) * axis.inner;
        float total = 0;
#pragma omp simd reduction(+ : total)
        for (Index i = first; i < first + axis.inner; ++i) total += term(c, i);
        totals[c] += total;
      }
    }
  }
};

/// A plan that calls work(arguments, a range of channels), with a float of workspace for each.
template <class Work>
Plan for_channels(const Call& call, Work work) {
  const Axis axis = around_axis(call.shape(0), 1);
  return {[=](const Arguments& a) {
            for_parts(threads_for(axis.size, axis.outer * axis.inner), axis.size,
                      [&](int, Index begin, Index end) { work(a, Channels{axis, begin, end}); });
          },
          size_t(axis.size) * sizeof(float)};
}

void normalise(const Arguments& a, const Channels& channels, const float* mean,
               const float* inverse) {
  channels.each_element(
      [=, x = a.in(0), scale = a.in(1), bias = a.in(2), y = a.out(0)](Index c, Index i) {
        y[i] = (x[i] - mean[c]) * (scale[c] * inverse[c]) + bias[c];
      });
}

const float* inverse_deviations(const Arguments& a, const Channels& channels, const float* variance,
                                float epsilon) {
  auto* inverse = static_cast<float*>(a.workspace);
  channels.each_channel([&](Index c) { inverse[c] = 1 / std::sqrt(variance[c] + epsilon); });
  return inverse;
}

Prepared inference(const Call& call) {
  const auto epsilon = float(call.real("epsilon"));
  return for_channels(call, [=](const Arguments& a, const Channels& channels) {
    normalise(a, channels, a.in(3), inverse_deviations(a, channels, a.in(4), epsilon));
  });
}

Prepared training(const Call& call) {
  const auto epsilon = float(call.real("epsilon"));
  const auto momentum = float(call.real("momentum"));
  return for_channels(call, [=](const Arguments& a, const Channels& channels) {
    const float* x = a.in(0);
    float* mean = a.out(1);
    float* inverse = a.out(2);
    auto* squares = static_cast<float*>(a.workspace);
    const float count = channels.count();
    channels.sum(mean, [=](Index, Index i) { return x[i]; });
    channels.each_channel([&](Index c) { mean[c] /= count; });
    // A pass of its own, since E[x^2] - E[x]^2 cancels when the mean is large.
    channels.sum(squares, [=](Index c, Index i) { return (x[i] - mean[c]) * (x[i] - mean[c]); });
    channels.each_channel([&](Index c) {
      inverse[c] = 1 / std::sqrt(squares[c] / count + epsilon);
      a.out(3)[c] = (1 - momentum) * a.out(3)[c] + momentum * mean[c];
      a.out(4)[c] = (1 - momentum) * a.out(4)[c] + momentum * (squares[c] / (count - 1));
    });
    normalise(a, channels, mean, inverse);
  });
}

template <bool in_training>
Prepared batch_norm_gradient(const Call& call) {
  const auto epsilon = float(call.real("epsilon"));
  return for_channels(call, [=](const Arguments& a, const Channels& channels) {
    const float* x = a.in(0);
    const float* mean = a.in(2);
    const float* inverse =
        in_training ? a.in(3) : inverse_deviations(a, channels, a.in(3), epsilon);
    const float* dy = a.in(4);
    float* dscale = a.out(1);
    float* dbias = a.out(2);
    channels.sum(dbias, [=](Index, Index i) { return dy[i]; });
    channels.sum(dscale, [=](Index c, Index i) { return dy[i] * (x[i] - mean[c]); });
    channels.each_channel([&](Index c) { dscale[c] *= inverse[c]; });
    const float share = 1 / channels.count();
    channels.each_element([=, scale = a.in(1), dx = a.out(0)](Index c, Index i) {
      const float through_statistics =
          in_training ? (dbias[c] + (x[i] - mean[c]) * inverse[c] * dscale[c]) * share : 0;
      dx[i] = scale[c] * inverse[c] * (dy[i] - through_statistics);
    });
  });
}

const Register<CpuKernel> batch_norm_kernels({
    {"batch_norm", "plain", inference},
    {"batch_norm_grad", "plain", batch_norm_gradient<false>},
    {"batch_norm_training", "two-pass", training},
    {"batch_norm_training_grad", "plain", batch_norm_gradient<true>},
});

}  // namespace
}  // namespace lockstep::cpu
