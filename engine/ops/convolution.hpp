// A convolution's indices as loops that can be nested, so that its sums become matrix products.
// Padding adds no terms, not even zeros, since those would count as roundings.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "engine/ops/indexing.hpp"
#include "engine/oracle/dots.hpp"
#include "engine/oracle/threads.hpp"

namespace lockstep::convolution {

/// What one value of an index adds to the flat index of each tensor.
struct Offsets {
  int64_t x = 0, w = 0, y = 0;

  Offsets operator+(const Offsets& o) const { return {x + o.x, w + o.w, y + o.y}; }
  Offsets operator*(int64_t times) const { return {x * times, w * times, y * times}; }
};
using TensorRole = int64_t Offsets::*;

/// The values of an index, in order.
using Loop = std::vector<Offsets>;

inline Loop loop(int64_t count, const Offsets& step) {
  Loop values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = step * i;
  return values;
}

/// One loop inside another.
inline Loop operator*(const Loop& outer, const Loop& inner) {
  Loop values;
  values.reserve(outer.size() * inner.size());
  for (const Offsets& a : outer) {
    for (const Offsets& b : inner) values.push_back(a + b);
  }
  return values;
}

/// Results along the height or the width that use the same taps, as all do but those at the edges.
struct Band {
  Loop results;
  Loop terms;
};

/// Groups the products along one axis by the element of `result` that they go to. `steps` lead to
/// the next element of each tensor, and `size` is the result's.
inline std::vector<Band> bands_of(const Slide& slide, const Offsets& steps, TensorRole result,
                                  int64_t size) {
  std::vector<Loop> products(size);
  for (int64_t position = 0, end = slide.positions(); position < end; ++position) {
    for (int64_t tap = 0; tap < slide.taps; ++tap) {
      const Offsets at{slide.source(position, tap), tap, position};
      if (!slide.inside(at.x)) continue;
      products[at.*result].push_back({at.x * steps.x, at.w * steps.w, at.y * steps.y});
    }
  }
  std::vector<Band> bands;
  std::map<Shape, size_t> band_with_taps;
  Shape taps;
  for (int64_t element = 0; element < size; ++element) {
    const Loop& own = products[element];
    taps.clear();
    for (const Offsets& product : own) taps.push_back(product.w);
    Offsets origin = own.empty() ? Offsets{} : Offsets{.x = own[0].x, .y = own[0].y};
    origin.*result = element * (steps.*result);
    const auto [found, fresh] = band_with_taps.try_emplace(taps, bands.size());
    if (fresh) bands.push_back({{}, own * Loop{origin * -1}});
    bands[found->second].results.push_back(origin);
  }
  return bands;
}

/// The formula's indices. Height and width come in bands, for the tensor that is being computed.
struct Indices {
  Loop group, n, m, c;
  std::vector<Band> heights, widths;

  Indices(const Call& call, const Shape& x, const Shape& w, const Shape& y, TensorRole result) {
    const int64_t groups = call.integer("groups");
    const int64_t filters = w[0] / groups;
    const Offsets channel{.x = x[2] * x[3], .w = w[2] * w[3]};
    const Offsets filter{.w = w[1] * channel.w, .y = y[2] * y[3]};
    group = loop(groups, Offsets{.x = w[1] * channel.x} + filter * filters);
    n = loop(x[0], {.x = x[1] * channel.x, .y = y[1] * filter.y});
    m = loop(filters, filter);
    c = loop(w[1], channel);
    heights = bands_of({call, 0, x[2], w[2]}, {x[3], w[3], y[3]}, result,
                       Offsets{x[2], w[2], y[2]}.*result);
    widths = bands_of({call, 1, x[3], w[3]}, {1, 1, 1}, result, Offsets{x[3], w[3], y[3]}.*result);
  }

  template <class Visit>
  void for_each_region(Visit visit) const {
    for (const Band& i : heights) {
      for (const Band& j : widths) visit(i.results * j.results, i.terms * j.terms);
    }
  }
};

/// The first factor changes with `rows`, and the second with `columns`.
struct Contraction {
  const Loop& each;
  const Loop& rows;
  const Loop& columns;
  const Loop& terms;
  std::span<const double> bias;  ///< For each of `each` and `columns`, if there is one.
};

/// For each of `each`, `rows` and `columns`: result = bias + sum over `terms` of first second.
template <TensorRole a, TensorRole b, TensorRole y>
void contract(const Tensor& first, const Tensor& second, Expected& result, const Contraction& sum) {
  const DotGrid shape{
      std::ssize(sum.rows), std::ssize(sum.columns), std::ssize(sum.terms), {}, result.values_only};
  parallel_for(std::ssize(sum.each), shape.nanoseconds(), [&](int64_t e) {
    const Offsets origin = sum.each[e];
    DotGrid grid = shape;
    if (!sum.bias.empty()) grid.bias = sum.bias.subspan(e * grid.columns, grid.columns);
    for_each_dot(
        grid,
        [&](int64_t i, int64_t k) { return first[origin.*a + sum.rows[i].*a + sum.terms[k].*a]; },
        [&](int64_t k, int64_t j) {
          return second[origin.*b + sum.columns[j].*b + sum.terms[k].*b];
        },
        [&](int64_t i, int64_t j, const Dot& dot) {
          result[origin.*y + sum.rows[i].*y + sum.columns[j].*y] = dot.result();
        });
  });
}

constexpr TensorRole of_x = &Offsets::x;
constexpr TensorRole of_w = &Offsets::w;
constexpr TensorRole of_y = &Offsets::y;

}  // namespace lockstep::convolution
