// attention:  y = softmax(scale q k' + mask) v, for each example and head
//
// q is [B,H,S,D], k [B,H,T,D] and v [B,H,T,E]. A `scale` of 0 means 1 / sqrt(D). The optional mask
// is a constant that broadcasts to [B,H,S,T], with -inf for a key that a query must not see. With
// `causal`, query s sees keys 0 to s. A query that sees no key gives zeros.

#include <algorithm>

#include "engine/ops/indexing.hpp"
#include "engine/ops/noisy.hpp"

namespace lockstep {
namespace {

constexpr double hidden = -std::numeric_limits<double>::infinity();

/// The gradient's call has dy before the mask.
size_t mask_port(const Call& call) { return call.op == "attention" ? 3 : 4; }

Shape output_shape(const Call& call) {
  const Shape& q = call.shape(0);
  const int64_t keys = call.shape(1)[2];
  require_shape(call, 1, {q[0], q[1], keys, q[3]});
  require_shape(call, 2, {q[0], q[1], keys, call.shape(2)[3]});
  if (const Shape scores{q[0], q[1], q[2], keys}; mask_port(call) < call.inputs.size()) {
    const Shape& mask = call.shape(mask_port(call));
    require(broadcast(mask, scores) == scores, "'mask' has shape {}, which is larger than {}",
            to_string(mask), to_string(scores));
  }
  return {q[0], q[1], q[2], call.shape(2)[3]};
}

Noisy scale_of(const Call& call) {
  const double given = call.real("scale");
  return Noisy(rounded(given != 0 ? given : 1 / std::sqrt(double(call.shape(0)[3]))));
}

/// How much query s of one head attends to each key.
std::vector<Noisy> weights_of(const Call& call, const Inputs& in, int64_t b, int64_t h, int64_t s) {
  const Tensor& k = in[1];
  const Tensor* mask = mask_port(call) < in.size() ? &in[mask_port(call)] : nullptr;
  const Noisy scale = scale_of(call);
  const int64_t visible = call.flag("causal") ? std::min(s + 1, k.shape[2]) : k.shape[2];
  std::vector<Noisy> weights(k.shape[2], hidden);
  for (int64_t t = 0; t < visible; ++t) {
    Dot score;
    for (int64_t d = 0; d < k.shape[3]; ++d) score.add(in[0](b, h, s, d) * k(b, h, t, d));
    weights[t] = Noisy(score.result()) * scale;
    if (mask) weights[t] = weights[t] + (*mask)[broadcast_index({b, h, s, t}, mask->shape)];
  }
  if (std::ranges::all_of(weights, [](const Noisy& score) { return score.value == hidden; })) {
    return std::vector<Noisy>(weights.size());
  }
  double largest = hidden;
  for (const Noisy& score : weights) largest = std::max(largest, score.value);
  for (Noisy& weight : weights) weight = exp(weight - largest);
  const Noisy total = sum(weights);
  for (Noisy& weight : weights) weight = weight / total;
  return weights;
}

/// The sum of term(i) for i below `count`.
template <class Term>
Noisy sum_to(int64_t count, Term term) {
  std::vector<Noisy> terms(count);
  for (int64_t i = 0; i < count; ++i) terms[i] = term(i);
  return sum(terms);
}

/// [query][key]
using Matrix = std::vector<std::vector<Noisy>>;

/// Sets y[b,h] to the matrix, or its transpose, times x[b,h].
void mix(const Matrix& m, bool transposed, const Tensor& x, int64_t b, int64_t h, Array<Noisy>& y) {
  for (int64_t row = 0; row < y.shape[2]; ++row) {
    for (int64_t j = 0; j < y.shape[3]; ++j) {
      y(b, h, row, j) = sum_to(x.shape[2], [&](int64_t i) {
        return (transposed ? m[i][row] : m[row][i]) * x(b, h, i, j);
      });
    }
  }
}

/// The gradient of q k', given one head's weights.
Matrix score_gradients(const Call& call, const Inputs& in, const Matrix& p, int64_t b, int64_t h) {
  const Tensor& v = in[2];
  const Noisy scale = scale_of(call);
  Matrix gradients = p;
  for (int64_t s = 0; s < std::ssize(p); ++s) {
    std::vector<Noisy>& row = gradients[s];
    for (int64_t t = 0; t < v.shape[2]; ++t) {
      NoisyDot dweight;
      for (int64_t e = 0; e < v.shape[3]; ++e) dweight.add(in[3](b, h, s, e) * v(b, h, t, e));
      row[t] = dweight.result();
    }
    const Noisy mean = sum_to(v.shape[2], [&](int64_t t) { return p[s][t] * row[t]; });
    for (int64_t t = 0; t < v.shape[2]; ++t) row[t] = p[s][t] * (row[t] - mean) * scale;
  }
  return gradients;
}

void reference(const Call& call, const Inputs& in, Outputs& out) {
  const Shape& q = in[0].shape;
  NoisyOutputs noisy = noisy_like(out);
  for (int64_t head = 0; head < q[0] * q[1]; ++head) {
    const int64_t b = head / q[1];
    const int64_t h = head % q[1];
    Matrix p(q[2]);
    for (int64_t s = 0; s < q[2]; ++s) p[s] = weights_of(call, in, b, h, s);
    if (call.op == "attention") {
      mix(p, false, in[2], b, h, noisy[0]);
      continue;
    }
    const Matrix dscores = score_gradients(call, in, p, b, h);
    mix(dscores, false, in[1], b, h, noisy[0]);
    mix(dscores, true, in[0], b, h, noisy[1]);
    mix(p, true, in[3], b, h, noisy[2]);
  }
  settle(noisy, out);
}

const std::vector<AttributeDef> attributes{{"causal", false}, {"scale", 0.0, 0}};

const Register<OpDef> attention({
    .name = "attention",
    .inputs = {{"q", 4}, {"k", 4}, {"v", 4}, optional({"mask"})},
    .outputs = {{"y"}},
    .attributes = attributes,
    .shapes = [](const Call& call) { return std::vector<Shape>{output_shape(call)}; },
    .reference = reference,
    .gradient =
        [](GradientBuilder& g) {
          std::vector<ValueId> inputs{g.input(0), g.input(1), g.input(2), g.dy()};
          if (g.call().inputs.size() > 3) inputs.push_back(g.input(3));
          g.set_all(g.emit("attention_grad", inputs, g.call().attributes));
        },
});

const Register<OpDef> attention_grad({
    .name = "attention_grad",
    .inputs = {{"q", 4}, {"k", 4}, {"v", 4}, {"dy"}, optional({"mask"})},
    .outputs = {{"dq"}, {"dk"}, {"dv"}},
    .attributes = attributes,
    .shapes =
        [](const Call& call) {
          require_shape(call, 3, output_shape(call));
          return std::vector<Shape>{call.shape(0), call.shape(1), call.shape(2)};
        },
    .reference = reference,
});

}  // namespace
}  // namespace lockstep
