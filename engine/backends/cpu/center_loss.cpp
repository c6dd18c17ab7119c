#include "engine/backends/cpu/cpu.hpp"
#include "engine/backends/cpu/simd.hpp"

namespace lockstep::cpu {
namespace {

/// Calls work(row, the example, its class's center).
template <class Work>
void for_examples(const Axis& x, const Arguments& a, Work work) {
  for_each(x.outer, x.size, [&](Index row) {
    work(row, a.in(0) + row * x.size, a.in(2) + a.in<int32_t>(1)[row] * x.size);
  });
}

/// The output is each example's distance from its center, times weight(row).
template <class Weight>
void weighted_distances(const Axis& x, const Arguments& a, Weight weight) {
  for_examples(x, a, [&](Index row, const float* example, const float* center) {
    const float factor = weight(row);
    float* result = a.out(0) + row * x.size;
    for (Index j = 0; j < x.size; ++j) result[j] = (example[j] - center[j]) * factor;
  });
}

Prepared loss(const Call& call) {
  const Axis x = around_axis(call.shape(0), 1);
  const auto weight = float(call.real("lambda") / double(2 * x.outer));
  return Plan{[=](const Arguments& a) {
                auto* terms = static_cast<float*>(a.workspace);
                for_examples(x, a, [&](Index row, const float* example, const float* center) {
                  float squares = 0;
#pragma omp simd reduction(+ : squares)
                  for (Index j = 0; j < x.size; ++j) {
                    squares += (example[j] - center[j]) * (example[j] - center[j]);
                  }
                  terms[row] = squares;
                });
                *a.out(0) = weight * simd().sum(terms, x.outer);
              },
              size_t(x.outer) * sizeof(float)};
}

Prepared gradient(const Call& call) {
  const Axis x = around_axis(call.shape(0), 1);
  const auto weight = float(call.real("lambda") / double(x.outer));
  return Plan{[=](const Arguments& a) {
    weighted_distances(x, a, [&](Index) { return *a.in(3) * weight; });
  }};
}

Prepared shifts(const Call& call) {
  const Axis x = around_axis(call.shape(0), 1);
  const auto alpha = float(call.real("alpha"));
  return Plan{[=](const Arguments& a) {
    const auto* labels = a.in<int32_t>(1);
    weighted_distances(x, a, [&](Index row) {
      return alpha / float(1 + std::count(labels, labels + x.outer, labels[row]));
    });
  }};
}

const Register<Row> rows({
    {"center_loss", "plain", loss},
    {"center_loss_grad", "plain", gradient},
    {"center_shifts", "plain", shifts},
});

}  // namespace
}  // namespace lockstep::cpu
