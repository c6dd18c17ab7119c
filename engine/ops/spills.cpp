#include "engine/ops/spills.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep::convolution {
namespace {

std::vector<double> non_finite_by_plane(const Tensor& factor) {
  std::vector<double> counts(factor.shape[0] * factor.shape[1]);
  const int64_t size = factor.shape[2] * factor.shape[3];
  for (int64_t i = 0; i < factor.count(); ++i) counts[i / size] += std::isfinite(factor[i]) ? 0 : 1;
  return counts;
}

/// The planes of x, w and y that meet in the formula, for each n, m and c.
Loop meeting_planes(int64_t batch, const Shape& w, int64_t groups) {
  const int64_t filters = w[0] / groups;
  return loop(batch, {.x = groups * w[1], .y = w[0]}) *
         loop(groups, {w[1], filters * w[1], filters}) * loop(filters, {.w = w[1], .y = 1}) *
         loop(w[1], {.x = 1, .w = 1});
}

/// For each result, how many of its products have a sliding factor that is not finite.
Tensor non_finite_in_products(const Call& call, Inputs in, Factor padded, Factor sliding) {
  for (double& value : in[sliding.port].values) value = std::isfinite(value) ? 0 : 1;
  std::ranges::fill(in[padded.port].values, 1);
  if (in.size() > 2) std::ranges::fill(in[2].values, 0);  // the bias
  return evaluate_values(call, in)[0];
}

}  // namespace

std::vector<Spill> spills_of(const Call& call, const Inputs& in, Factor padded, Factor sliding,
                             TensorRole result) {
  if (in[padded.port].finite() && in[sliding.port].finite()) return {};
  const Shape& shape = call.outputs[0].shape;
  const Shape& w = result == of_w ? shape : in[sliding.port].shape;
  const Loop planes = meeting_planes(in[padded.port].shape[0], w, call.integer("groups"));
  // For each plane of the result, how many elements of the planes that go into it are not finite.
  const auto behind_each_plane = [&](Factor factor) {
    const std::vector<double> own = non_finite_by_plane(in[factor.port]);
    std::vector<double> totals(shape[0] * shape[1]);
    for (const Offsets& plane : planes) totals[plane.*result] += own[plane.*factor.role];
    return totals;
  };
  const std::vector<double> from_padded = behind_each_plane(padded);
  const std::vector<double> from_sliding = behind_each_plane(sliding);
  const Tensor in_products = non_finite_in_products(call, in, padded, sliding);

  std::vector<Spill> spills(in_products.count(), Spill::none);
  for (int64_t i = 0; i < in_products.count(); ++i) {
    const int64_t plane = i / (shape[2] * shape[3]);
    if (from_padded[plane] + from_sliding[plane] > 0) spills[i] = Spill::transform;
    // Each sliding element is either in one of a result's products, or on the padding.
    if (in_products[i] < from_sliding[plane]) spills[i] = Spill::padding;
  }
  return spills;
}

}  // namespace lockstep::convolution
