#include <cmath>

#include "engine/backends/device/stages.hpp"

namespace lockstep {
namespace {

/// The gradient computes the weights again.
template <bool gradient>
Plan attention(const Device& device, const Call& call) {
  const Shape& shape = call.shape(0);
  const Index heads = shape[0] * shape[1];
  const Index queries = shape[2];
  const Index depth = shape[3];
  const Index keys = call.shape(2)[2];
  const Index width = call.shape(2)[3];
  const auto scale =
      float(call.real("scale") != 0 ? call.real("scale") : 1 / std::sqrt(double(depth)));

  Stages stages(device, call);
  const auto load = [&](size_t port) {
    const Shape& sizes = call.shape(port);
    return Stages::Matrix{stages.load(port), sizes[3], sizes[2] * sizes[3]};
  };
  const auto product = [&](Index rows, Index columns, Index terms, const auto& a, const auto& b) {
    const Stages::Matrix y{stages.reserve(heads * rows * columns), columns, rows * columns};
    stages.multiply({rows, columns, terms, heads}, a, b, y);
    return y;
  };
  const Stages::Matrix q = load(0);
  const Stages::Matrix k = load(1);
  const Stages::Matrix v = load(2);
  const Stages::Matrix weights = product(queries, keys, depth, q, k.flipped());
  Scores scores{.rows = heads * queries,
                .queries = queries,
                .keys = keys,
                .causal = call.flag("causal") ? 1 : 0,
                .weights = weights.start};
  Walk mask{};
  if (const size_t port = gradient ? 4 : 3; port < call.inputs.size()) {
    mask = broadcast_walk(call.shape(port), {shape[0], shape[1], queries, keys});
    mask.start = stages.load(port);
    scores.masked = 1;
  }
  stages.run(Launch::per_group(device.wide(), "attention_weights", scores.rows), scores, mask,
             scale);
  if (!gradient) {
    stages.store(0, product(queries, width, keys, weights, v).start);
    return stages.plan();
  }

  const Stages::Matrix dy = load(3);
  const Stages::Matrix dscores = product(queries, keys, width, dy, v.flipped());
  scores.gradients = dscores.start;
  stages.run(Launch::per_group(device.wide(), "attention_score_grads", scores.rows), scores, scale);
  stages.store(0, product(queries, depth, keys, dscores, k).start);
  stages.store(1, product(keys, depth, queries, dscores.flipped(), q).start);
  stages.store(2, product(keys, width, queries, weights.flipped(), dy).start);
  return stages.plan();
}

const Register<SharedKernel> attention_kernels({{"attention", "staged", attention<false>},
                                                {"attention_grad", "staged", attention<true>}});

}  // namespace
}  // namespace lockstep
