// conv2d:  y[n,m,i,j] = b[m] + sum over c, p, q of x[n, first + c, row, column] w[m,c,p,q]
//
//   x [N,C,H,W]   w [M,C/groups,P,Q]   b [M]
//   first  = the first channel of m's group
//   row    = i strides[0] + p dilations[0] - pads[0], and column likewise; x is 0 outside the image
//
// The two gradients add up the same products, each into a different operand.

#include "engine/core/gradient.hpp"
#include "engine/ops/indexing.hpp"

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

/// Calls visit(x index, w index, y index) for every product in the convolution.
template <class X, class W, class Y, class Visit>
void for_each_product(const Call& call, const X& x, const W& w, const Y& y, Visit visit) {
  const Slide rows(call, 0, x.shape[2], w.shape[2]);
  const Slide columns(call, 1, x.shape[3], w.shape[3]);
  const int64_t filters_per_group = w.shape[0] / call.integer("groups");
  for (int64_t output = 0; output < y.count(); ++output) {
    const Shape position = position_of(output, y.shape);
    const auto [n, m, i, j] = std::tuple(position[0], position[1], position[2], position[3]);
    const int64_t first = m / filters_per_group * w.shape[1];
    for (int64_t p = 0; p < rows.taps; ++p) {
      for (int64_t q = 0; q < columns.taps; ++q) {
        const int64_t row = rows.source(i, p);
        const int64_t column = columns.source(j, q);
        if (!rows.inside(row) || !columns.inside(column)) continue;
        for (int64_t c = 0; c < w.shape[1]; ++c) {
          visit(x.flat_index(n, first + c, row, column), w.flat_index(m, c, p, q), output);
        }
      }
    }
  }
}

void store(const Array<Dot>& dots, Expected& output) {
  for (int64_t i = 0; i < dots.count(); ++i) output[i] = dots[i].result();
}

void conv2d_reference(const Call& call, const Inputs& in, Outputs& out) {
  const Tensor& x = in[0];
  const Tensor& w = in[1];
  Array<Dot> y(out[0].shape);
  if (in.size() > 2) {
    const auto channels = channels_of(y.shape);
    for (int64_t m = 0; m < w.shape[0]; ++m) {
      for (const int64_t i : channels[m]) y[i].add(in[2][m]);
    }
  }
  for_each_product(call, x, w, y, [&](auto xi, auto wi, auto yi) { y[yi].add(x[xi] * w[wi]); });
  store(y, out[0]);
}

void grad_input_reference(const Call& call, const Inputs& in, Outputs& out) {
  const Tensor& w = in[0];
  const Tensor& dy = in[1];
  Array<Dot> dx(out[0].shape);
  for_each_product(call, dx, w, dy, [&](auto xi, auto wi, auto yi) { dx[xi].add(w[wi] * dy[yi]); });
  store(dx, out[0]);
}

void grad_weight_reference(const Call& call, const Inputs& in, Outputs& out) {
  const Tensor& x = in[0];
  const Tensor& dy = in[1];
  Array<Dot> dw(out[0].shape);
  for_each_product(call, x, dw, dy, [&](auto xi, auto wi, auto yi) { dw[wi].add(x[xi] * dy[yi]); });
  store(dw, out[0]);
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
