// lstm: see recurrence.hpp for the ports. The gates are in PyTorch's order, with one bias each.
//
//   i = sigmoid(w_i x + r_i h + b_i + p_i c)
//   f = sigmoid(w_f x + r_f h + b_f + p_f c)
//   g = tanh(w_g x + r_g h + b_g)
//   c' = f c + i g
//   o = sigmoid(w_o x + r_o h + b_o + p_o c')
//   h' = o tanh(c')
//
// c0 [D,B,H] starts the cell. The optional peepholes [D,3 H] hold p_i, p_f and p_o.

#include "engine/ops/recurrence.hpp"

namespace lockstep {
namespace {

enum Gate : uint8_t { input, forget, candidate, output };

/// Where a gate's peephole for unit j is, or -1.
int64_t peephole(const std::vector<Weights>& weights, Gate gate, int64_t j, int64_t size) {
  if (weights.size() < 4 || gate == candidate) return -1;
  return (gate == output ? 2 : int64_t{gate}) * size + j;
}

void forward(const Call&, const std::vector<Weights>& weights, Step& step) {
  const auto size = std::ssize(step.before[0]);
  step.gates.resize(4 * size);
  for (int64_t j = 0; j < size; ++j) {
    const auto open = [&](Gate gate, const Noisy& cell) {
      const int64_t row = gate * size + j;
      NoisyDot sum;
      sum.add(weights[2][row]);
      weights[0].add_row(row, step.x, sum);
      weights[1].add_row(row, step.before[0], sum);
      if (const int64_t p = peephole(weights, gate, j, size); p >= 0) sum.add(weights[3][p], cell);
      return step.gates[row] = gate == candidate ? tanh(sum.result()) : sigmoid(sum.result());
    };
    const Noisy& c = step.before[1][j];
    const Noisy& new_c = step.after[1][j] =
        open(forget, c) * c + open(input, c) * open(candidate, c);
    step.after[0][j] = open(output, new_c) * tanh(new_c);
  }
}

Vector backward(const Call&, std::vector<Weights>& weights, const Step& step,
                std::vector<Vector>& dstates) {
  const auto size = std::ssize(step.before[0]);
  std::vector<NoisyDot> dx(step.x.size());
  std::vector<NoisyDot> dh(size);
  for (int64_t j = 0; j < size; ++j) {
    const auto value = [&](Gate gate) { return step.gates[gate * size + j]; };
    // Carries a gate's gradient to its weights, x and h, and returns the cell's share.
    const auto carry = [&](Gate gate, const Noisy& dgate, const Noisy& cell) -> Noisy {
      const int64_t row = gate * size + j;
      const Noisy y = value(gate);
      const Noisy dsum = dgate * (gate == candidate ? 1 - square(y) : y * (1 - y));
      weights[0].add_gradients(row, step.x, dsum, dx);
      weights[1].add_gradients(row, step.before[0], dsum, dh);
      weights[2].gradient(row).add(1, dsum);
      const int64_t p = peephole(weights, gate, j, size);
      if (p < 0) return 0;
      weights[3].gradient(p).add(dsum, cell);
      return dsum * weights[3][p];
    };
    const Noisy& c = step.before[1][j];
    const Noisy squashed = tanh(step.after[1][j]);
    const Noisy dc = dstates[1][j] + dstates[0][j] * value(output) * (1 - square(squashed)) +
                     carry(output, dstates[0][j] * squashed, step.after[1][j]);
    carry(candidate, dc * value(input), c);
    const Noisy through_input = carry(input, dc * value(candidate), c);
    dstates[1][j] = dc * value(forget) + through_input + carry(forget, dc * c, c);
  }
  dstates[0] = results_of(dh);
  return results_of(dx);
}

constexpr Cell lstm{.gates = 4, .states = 2, .forward = forward, .backward = backward};

const auto ops = recurrence<lstm>("lstm", {{"c0"}, optional({"peepholes"})}, {});

}  // namespace
}  // namespace lockstep
