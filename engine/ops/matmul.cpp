// matmul:  y[i,j] = sum over k of a[i,k] b[k,j]           either operand may be stored transposed
// linear:  y[n,m] = b[m] + sum over k of x[n,k] w[m,k]

#include "engine/core/gradient.hpp"
#include "engine/core/op.hpp"

namespace lockstep {
namespace {

std::vector<Shape> matmul_shapes(const Call& call) {
  const size_t a_inner = call.flag("transpose_a") ? 0 : 1;
  const size_t b_inner = call.flag("transpose_b") ? 1 : 0;
  const Shape& a = call.shape(0);
  const Shape& b = call.shape(1);
  require(a[a_inner] == b[b_inner], "the inner sizes {} and {} differ", a[a_inner], b[b_inner]);
  return {{a[1 - a_inner], b[1 - b_inner]}};
}

void matmul_reference(const Call& call, const Inputs& in, Outputs& out) {
  const bool transpose_a = call.flag("transpose_a");
  const bool transpose_b = call.flag("transpose_b");
  const Tensor& a = in[0];
  const Tensor& b = in[1];
  Expected& y = out[0];
  for (int64_t i = 0; i < y.shape[0]; ++i) {
    for (int64_t j = 0; j < y.shape[1]; ++j) {
      Dot dot;
      for (int64_t k = 0; k < a.shape[transpose_a ? 0 : 1]; ++k) {
        dot.add((transpose_a ? a(k, i) : a(i, k)) * (transpose_b ? b(j, k) : b(k, j)));
      }
      y(i, j) = dot.result();
    }
  }
}

Attributes transposes(bool a, bool b) { return {{"transpose_a", a}, {"transpose_b", b}}; }

void matmul_gradient(GradientBuilder& g) {
  const bool transpose_a = g.call().flag("transpose_a");
  const bool transpose_b = g.call().flag("transpose_b");
  if (transpose_a) {
    g.derive(0, "matmul", {g.input(1), g.dy()}, transposes(transpose_b, true));
  } else {
    g.derive(0, "matmul", {g.dy(), g.input(1)}, transposes(false, !transpose_b));
  }
  if (transpose_b) {
    g.derive(1, "matmul", {g.dy(), g.input(0)}, transposes(true, transpose_a));
  } else {
    g.derive(1, "matmul", {g.input(0), g.dy()}, transposes(!transpose_a, false));
  }
}

std::vector<Shape> linear_shapes(const Call& call) {
  const int64_t features = call.shape(1)[0];
  require_shape(call, 1, {features, call.shape(0)[1]});
  require_shape(call, 2, {features});
  return {{call.shape(0)[0], features}};
}

void linear_reference(const Call&, const Inputs& in, Outputs& out) {
  const Tensor& x = in[0];
  const Tensor& w = in[1];
  for (int64_t n = 0; n < x.shape[0]; ++n) {
    for (int64_t m = 0; m < w.shape[0]; ++m) {
      Dot dot;
      if (in.size() > 2) dot.add(in[2][m]);
      for (int64_t k = 0; k < x.shape[1]; ++k) dot.add(x(n, k) * w(m, k));
      out[0](n, m) = dot.result();
    }
  }
}

void linear_gradient(GradientBuilder& g) {
  g.derive(0, "matmul", {g.dy(), g.input(1)});
  g.derive(1, "matmul", {g.dy(), g.input(0)}, transposes(true, false));
  g.derive(2, "channel_sum", {g.dy()});
}

const Register<OpDef> matmul({
    .name = "matmul",
    .inputs = {{"a", 2}, {"b", 2}},
    .outputs = {{"y"}},
    .attributes = {{"transpose_a", false}, {"transpose_b", false}},
    .shapes = matmul_shapes,
    .reference = matmul_reference,
    .gradient = matmul_gradient,
    .exact_on_integers = true,
});

const Register<OpDef> linear({
    .name = "linear",
    .inputs = {{"x", 2}, {"w", 2}, {.name = "b", .optional = true}},
    .outputs = {{"y"}},
    .shapes = linear_shapes,
    .reference = linear_reference,
    .gradient = linear_gradient,
    .exact_on_integers = true,
});

}  // namespace
}  // namespace lockstep
