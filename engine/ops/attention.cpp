// attention:  y = softmax(scale q k' + mask) v, for each example and head
//
// q is [B,H,S,D], k [B,H,T,D] and v [B,H,T,E]. A `scale` of 0 means 1 / sqrt(D). The optional mask
// is a constant that broadcasts to [B,H,S,T], with -inf for a key that a query must not see. With
// `causal`, query s sees keys 0 to s. A query that sees no key gives zeros.

#include <algorithm>

#include "engine/ops/indexing.hpp"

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

Approx scale_of(const Call& call) {
  const double given = call.real("scale");
  return rounded(given != 0 ? given : 1 / std::sqrt(double(call.shape(0)[3])));
}

/// How much query s of one head attends to each key.
std::vector<Approx> weights_of(const Call& call, const Inputs& in, int64_t b, int64_t h,
                               int64_t s) {
  const Tensor& k = in[1];
  const Tensor* mask = mask_port(call) < in.size() ? &in[mask_port(call)] : nullptr;
  const Approx scale = scale_of(call);
  const int64_t visible = call.flag("causal") ? std::min(s + 1, k.shape[2]) : k.shape[2];
  std::vector<Approx> weights(k.shape[2], hidden);
  for (int64_t t = 0; t < visible; ++t) {
    Dot score;
    for (int64_t d = 0; d < k.shape[3]; ++d) score.add(in[0](b, h, s, d) * k(b, h, t, d));
    weights[t] = score.result() * scale;
    if (mask) weights[t] = weights[t] + (*mask)[broadcast_index({b, h, s, t}, mask->shape)];
  }
  if (std::ranges::all_of(weights, [](const Approx& score) { return score.value == hidden; })) {
    return std::vector<Approx>(weights.size());
  }
  double largest = hidden;
  for (const Approx& score : weights) largest = std::max(largest, score.value);
  for (Approx& weight : weights) weight = exp(weight - largest);
  const Approx total = sum(weights);
  for (Approx& weight : weights) weight = weight / total;
  return weights;
}

/// Calls visit(b, h, s, weights) for each query.
template <class Visit>
void for_each_query(const Call& call, const Inputs& in, Visit visit) {
  const Shape queries(in[0].shape.begin(), in[0].shape.end() - 1);
  for (int64_t i = 0; i < element_count(queries); ++i) {
    const Shape at = position_of(i, queries);
    visit(at[0], at[1], at[2], weights_of(call, in, at[0], at[1], at[2]));
  }
}

void forward(const Call& call, const Inputs& in, Outputs& out) {
  const Tensor& v = in[2];
  for_each_query(call, in, [&](int64_t b, int64_t h, int64_t s, const std::vector<Approx>& p) {
    for (int64_t e = 0; e < v.shape[3]; ++e) {
      Dot y;
      for (int64_t t = 0; t < v.shape[2]; ++t) y.add(p[t], v(b, h, t, e));
      out[0](b, h, s, e) = y.result();
    }
  });
  out[0].error_shared_by = v.shape[3];
}

void backward(const Call& call, const Inputs& in, Outputs& out) {
  const Tensor &q = in[0], &k = in[1], &v = in[2], &dy = in[3];
  std::vector sums{Array<Dot>(q.shape), Array<Dot>(k.shape), Array<Dot>(v.shape)};
  const Approx scale = scale_of(call);
  for_each_query(call, in, [&](int64_t b, int64_t h, int64_t s, const std::vector<Approx>& p) {
    std::vector<Approx> dp(p.size());
    Dot mean;
    for (int64_t t = 0; t < v.shape[2]; ++t) {
      Dot dot;
      for (int64_t e = 0; e < v.shape[3]; ++e) {
        dot.add(dy(b, h, s, e) * v(b, h, t, e));
        sums[2](b, h, t, e).add(p[t], dy(b, h, s, e));
      }
      mean.add(p[t], dp[t] = dot.result());
    }
    for (int64_t t = 0; t < k.shape[2]; ++t) {
      const Approx dscore = p[t] * (dp[t] - mean.result()) * scale;
      for (int64_t d = 0; d < k.shape[3]; ++d) {
        sums[0](b, h, s, d).add(dscore, k(b, h, t, d));
        sums[1](b, h, t, d).add(dscore, q(b, h, s, d));
      }
    }
  });
  for (size_t port = 0; port < out.size(); ++port) {
    std::ranges::transform(sums[port].values, out[port].values.begin(), &Dot::result);
    // The error of one query's total reaches all the keys and values of its head.
    out[port].error_shared_by = (port == 0 ? 1 : k.shape[2]) * out[port].shape[3];
  }
}

const std::vector<AttributeDef> attributes{{"causal", false}, {"scale", 0.0, 0}};

const Register<OpDef> attention({
    .name = "attention",
    .inputs = {{"q", 4}, {"k", 4}, {"v", 4}, optional({"mask"})},
    .outputs = {{"y"}},
    .attributes = attributes,
    .shapes = [](const Call& call) { return std::vector<Shape>{output_shape(call)}; },
    .reference = forward,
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
    .reference = backward,
});

}  // namespace
}  // namespace lockstep
