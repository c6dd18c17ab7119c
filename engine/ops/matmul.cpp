// matmul:  y[...,i,j] = sum over k of a[...,i,k] b[...,k,j]
// linear:  y[n,m] = b[m] + sum over k of x[n,k] w[m,k]
//
// Either operand of matmul may be stored transposed, and their leading axes broadcast.

#include "engine/ops/indexing.hpp"
#include "engine/ops/repeats.hpp"

namespace lockstep {
namespace {

/// A stack of matrices, as matmul reads one of its operands.
struct Operand {
  Shape stack;
  int64_t rows, columns, row_stride, column_stride;

  Operand(const Shape& shape, bool transposed) {
    require(shape.size() >= 2, "shape {} holds no matrix", to_string(shape));
    stack.assign(shape.begin(), shape.end() - 2);
    rows = shape[stack.size()];
    columns = row_stride = shape.back();
    column_stride = 1;
    if (!transposed) return;
    std::swap(rows, columns);
    std::swap(row_stride, column_stride);
  }
};

std::vector<Shape> matmul_shapes(const Call& call) {
  const Operand a(call.shape(0), call.flag("transpose_a"));
  const Operand b(call.shape(1), call.flag("transpose_b"));
  require(a.columns == b.rows, "the inner sizes {} and {} differ", a.columns, b.rows);
  Shape y = broadcast(a.stack, b.stack);
  y.insert(y.end(), {a.rows, b.columns});
  return {y};
}

/// A few sums along the diagonal stand for all.
template <class Term>
double repeats_among(int64_t rows, int64_t columns, int64_t depth, Term term) {
  double repeats = 1;
  for (int64_t sample = 0; sample < 5; ++sample) {
    const auto of_sample = [&](int64_t k) {
      return term(rows * sample / 5, columns * sample / 5, k);
    };
    repeats = std::max(repeats, repeats_in(depth, of_sample));
  }
  return repeats;
}

void matmul_reference(const Call& call, const Inputs& in, Outputs& out) {
  const Operand a(in[0].shape, call.flag("transpose_a"));
  const Operand b(in[1].shape, call.flag("transpose_b"));
  const Shape stack = broadcast(a.stack, b.stack);
  for (int64_t n = 0; n < element_count(stack); ++n) {
    const Shape position = position_of(n, stack);
    const double* left = &in[0][broadcast_index(position, a.stack) * a.rows * a.columns];
    const double* right = &in[1][broadcast_index(position, b.stack) * b.rows * b.columns];
    const auto term = [&](int64_t i, int64_t j, int64_t k) {
      return left[i * a.row_stride + k * a.column_stride] *
             right[k * b.row_stride + j * b.column_stride];
    };
    const double repeats = repeats_among(a.rows, b.columns, a.columns, term);
    for (int64_t i = 0; i < a.rows; ++i) {
      for (int64_t j = 0; j < b.columns; ++j) {
        Dot dot;
        for (int64_t k = 0; k < a.columns; ++k) dot.add(term(i, j, k));
        out[0][(n * a.rows + i) * b.columns + j] = dot.result(repeats);
      }
    }
  }
}

Attributes transposes(bool a, bool b) { return {{"transpose_a", a}, {"transpose_b", b}}; }

void matmul_gradient(GradientBuilder& g) {
  const bool transpose_a = g.call().flag("transpose_a");
  const bool transpose_b = g.call().flag("transpose_b");
  const auto derive = [&](size_t port, ValueId a, bool flip_a, ValueId b, bool flip_b) {
    if (!g.wants(port)) return;
    set_unbroadcast(g, port, g.emit("matmul", {a, b}, transposes(flip_a, flip_b))[0]);
  };
  if (transpose_a) {
    derive(0, g.input(1), transpose_b, g.dy(), true);
  } else {
    derive(0, g.dy(), false, g.input(1), !transpose_b);
  }
  if (transpose_b) {
    derive(1, g.dy(), true, g.input(0), transpose_a);
  } else {
    derive(1, g.input(0), !transpose_a, g.dy(), false);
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
  const auto term = [&](int64_t n, int64_t m, int64_t k) { return x(n, k) * w(m, k); };
  const double repeats = repeats_among(x.shape[0], w.shape[0], x.shape[1], term);
  for (int64_t n = 0; n < x.shape[0]; ++n) {
    for (int64_t m = 0; m < w.shape[0]; ++m) {
      Dot dot;
      if (in.size() > 2) dot.add(in[2][m]);
      for (int64_t k = 0; k < x.shape[1]; ++k) dot.add(term(n, m, k));
      out[0](n, m) = dot.result(repeats);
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
    .inputs = {{"a"}, {"b"}},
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
