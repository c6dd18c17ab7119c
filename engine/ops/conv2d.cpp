// conv2d:  y[n,m,i,j] = b[m] + sum over c, p, q of x[n, first + c, row, column] w[m,c,p,q]
//
//   x [N,C,H,W]   w [M,C/groups,P,Q]   b [M]
//   first  = the first channel of m's group
//   row    = i strides[0] + p dilations[0] - pads[0], and column likewise; x is 0 outside the image
//
// The two gradients add up the same products, each into a different operand.

#include <map>

#include "engine/core/gradient.hpp"
#include "engine/ops/indexing.hpp"
#include "engine/oracle/dots.hpp"
#include "engine/oracle/threads.hpp"

namespace lockstep {
namespace {

Shape output_shape(const Call& call, const Shape& x, const Shape& w) {
  const int64_t groups = call.integer("groups");
  require(x[1] % groups == 0 && w[0] % groups == 0,
          "{} groups do not divide both {} input channels and {} filters", groups, x[1], w[0]);
  require(w[1] == x[1] / groups, "the filters have {} channels, but each group of the input has {}",
          w[1], x[1] / groups);
  return {x[0], w[0], Slide(call, 0, x[2], w[2]).positions(),
          Slide(call, 1, x[3], w[3]).positions()};
}

/// What one value of an index adds to the flat index of each tensor.
struct Offsets {
  int64_t x = 0, w = 0, y = 0;

  Offsets operator+(const Offsets& o) const { return {x + o.x, w + o.w, y + o.y}; }
  Offsets operator*(int64_t times) const { return {x * times, w * times, y * times}; }
};
using TensorRole = int64_t Offsets::*;

/// The values of an index, in order.
using Loop = std::vector<Offsets>;

Loop loop(int64_t count, const Offsets& step) {
  Loop values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = step * i;
  return values;
}

/// One loop inside another.
Loop operator*(const Loop& outer, const Loop& inner) {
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
std::vector<Band> bands_of(const Slide& slide, const Offsets& steps, TensorRole result,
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
struct Convolution {
  Loop group, n, m, c;
  std::vector<Band> heights, widths;

  Convolution(const Call& call, const Shape& x, const Shape& w, const Shape& y, TensorRole result) {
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

/// y[n,m,i,j] = b[m] + sum over p, q, c of x w
void conv2d_reference(const Call& call, const Inputs& in, Outputs& out) {
  const Convolution at(call, in[0].shape, in[1].shape, out[0].shape, of_y);
  std::span<const double> bias;
  if (in.size() > 2) bias = in[2].values;
  at.for_each_region([&](const Loop& ij, const Loop& pq) {
    contract<of_x, of_w, of_y>(in[0], in[1], out[0], {at.group, at.n * ij, at.m, pq * at.c, bias});
  });
}

/// dx[n,c,row,column] = sum over m, i, j of dy w
void grad_input_reference(const Call& call, const Inputs& in, Outputs& out) {
  const Convolution at(call, out[0].shape, in[0].shape, in[1].shape, of_x);
  at.for_each_region([&](const Loop& pixels, const Loop& ij) {
    contract<of_y, of_w, of_x>(in[1], in[0], out[0], {at.group, at.n * pixels, at.c, at.m * ij});
  });
}

/// dw[m,c,p,q] = sum over n, i, j of dy x
void grad_weight_reference(const Call& call, const Inputs& in, Outputs& out) {
  const Convolution at(call, in[0].shape, out[0].shape, in[1].shape, of_w);
  at.for_each_region([&](const Loop& pq, const Loop& ij) {
    contract<of_y, of_x, of_w>(in[1], in[0], out[0], {at.group * pq, at.m, at.c, at.n * ij});
  });
}

std::vector<Shape> conv2d_shapes(const Call& call) {
  require_shape(call, 2, {call.shape(1)[0]});
  return {output_shape(call, call.shape(0), call.shape(1))};
}

std::vector<Shape> grad_input_shapes(const Call& call) {
  const Shape& w = call.shape(0);
  const Shape& image = call.list("image");
  const Shape x{call.shape(1)[0], w[1] * call.integer("groups"), image[0], image[1]};
  require_shape(call, 1, output_shape(call, x, w));
  return {x};
}

std::vector<Shape> grad_weight_shapes(const Call& call) {
  const Shape& x = call.shape(0);
  const Shape& kernel = call.list("kernel");
  const Shape w{call.shape(1)[1], x[1] / call.integer("groups"), kernel[0], kernel[1]};
  require_shape(call, 1, output_shape(call, x, w));
  return {w};
}

void conv2d_gradient(GradientBuilder& g) {
  const auto with_size = [&](const char* name, const Shape& shape) {
    Attributes attributes = g.call().attributes;
    attributes[name] = Shape{shape[2], shape[3]};
    return attributes;
  };
  g.derive(0, "conv2d_grad_input", {g.input(1), g.dy()}, with_size("image", g.call().shape(0)));
  g.derive(1, "conv2d_grad_weight", {g.input(0), g.dy()}, with_size("kernel", g.call().shape(1)));
  g.derive(2, "channel_sum", {g.dy()});
}

const AttributeDef groups{"groups", int64_t{1}, 1};

const Register<OpDef> conv2d({
    .name = "conv2d",
    .inputs = {{"x", 4}, {"w", 4}, {.name = "b", .optional = true}},
    .outputs = {{"y"}},
    .attributes = window_attributes({groups}),
    .shapes = conv2d_shapes,
    .reference = conv2d_reference,
    .gradient = conv2d_gradient,
    .exact_on_integers = true,
});

const Register<OpDef> conv2d_grad_input({
    .name = "conv2d_grad_input",
    .inputs = {{"w", 4}, {"dy", 4}},
    .outputs = {{"dx"}},
    .attributes = window_attributes({groups, size_attribute("image")}),
    .shapes = grad_input_shapes,
    .reference = grad_input_reference,
    .exact_on_integers = true,
});

const Register<OpDef> conv2d_grad_weight({
    .name = "conv2d_grad_weight",
    .inputs = {{"x", 4}, {"dy", 4}},
    .outputs = {{"dw"}},
    .attributes = window_attributes({groups, size_attribute("kernel")}),
    .shapes = grad_weight_shapes,
    .reference = grad_weight_reference,
    .exact_on_integers = true,
});

}  // namespace
}  // namespace lockstep
