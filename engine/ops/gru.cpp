// gru: see recurrence.hpp for the ports. The gates are in PyTorch's order.
//
//   s = sigmoid(w_s x + r_s h + b_s)             the reset gate
//   z = sigmoid(w_z x + r_z h + b_z)             the update gate
//   n = tanh(w_n x + b_n + s (r_n h + b_r))      with `reset_after`, as in PyTorch and cuDNN
//   n = tanh(w_n x + b_n + r_n (s h) + b_r)      without it, as in Cho and others (2014)
//   h' = (1 - z) n + z h
//
// b holds b_s, b_z, b_n and b_r.

#include "engine/ops/recurrence.hpp"

namespace lockstep {
namespace {

/// What r_n multiplies.
Vector recurrent_operand(const Call& call, const Step& step) {
  Vector operand = step.before[0];
  for (size_t j = 0; j < operand.size() && !call.flag("reset_after"); ++j) {
    operand[j] = step.gates[j] * operand[j];
  }
  return operand;
}

/// The step's gates are s, z, n, and the sum that holds r_n.
void forward(const Call& call, const std::vector<Weights>& weights, Step& step) {
  const Vector& h = step.before[0];
  const auto size = std::ssize(h);
  const auto from_input = [&](int64_t row) {
    NoisyDot sum;
    sum.add(weights[2][row]);
    weights[0].add_row(row, step.x, sum);
    return sum;
  };
  step.gates.resize(4 * size);
  for (int64_t row = 0; row < 2 * size; ++row) {
    NoisyDot sum = from_input(row);
    weights[1].add_row(row, h, sum);
    step.gates[row] = sigmoid(sum.result());
  }
  const Vector operand = recurrent_operand(call, step);
  for (int64_t j = 0; j < size; ++j) {
    NoisyDot recurrent;
    recurrent.add(weights[2][3 * size + j]);
    weights[1].add_row(2 * size + j, operand, recurrent);
    NoisyDot sum = from_input(2 * size + j);
    sum.add(call.flag("reset_after") ? step.gates[j] : 1,
            step.gates[3 * size + j] = recurrent.result());
    const Noisy& n = step.gates[2 * size + j] = tanh(sum.result());
    const Noisy& z = step.gates[size + j];
    step.after[0][j] = (1 - z) * n + z * h[j];
  }
}

Vector backward(const Call& call, std::vector<Weights>& weights, const Step& step,
                std::vector<Vector>& dstates) {
  const bool reset_after = call.flag("reset_after");
  const Vector& h = step.before[0];
  const auto size = std::ssize(h);
  const Vector operand = recurrent_operand(call, step);
  std::vector<NoisyDot> dx(step.x.size());
  std::vector<NoisyDot> dh(size);
  std::vector<NoisyDot> doperand(size);
  const auto carry_to_input = [&](int64_t row, const Noisy& dsum) {
    weights[0].add_gradients(row, step.x, dsum, dx);
    weights[2].gradient(row).add(1, dsum);
  };
  const auto carry_gate = [&](int64_t row, const Noisy& dgate) {
    const Noisy dsum = dgate * (step.gates[row] * (1 - step.gates[row]));
    carry_to_input(row, dsum);
    weights[1].add_gradients(row, h, dsum, dh);
  };
  for (int64_t j = 0; j < size; ++j) {
    const Noisy& z = step.gates[size + j];
    const Noisy& n = step.gates[2 * size + j];
    const Noisy dsum = dstates[0][j] * (1 - z) * (1 - square(n));
    const Noisy drecurrent = reset_after ? dsum * step.gates[j] : dsum;
    carry_to_input(2 * size + j, dsum);
    weights[1].add_gradients(2 * size + j, operand, drecurrent, doperand);
    weights[2].gradient(3 * size + j).add(1, drecurrent);
    carry_gate(size + j, dstates[0][j] * (h[j] - n));
    if (reset_after) carry_gate(j, dsum * step.gates[3 * size + j]);
    dh[j].add(dstates[0][j], z);
  }
  for (int64_t j = 0; j < size; ++j) {
    if (!reset_after) carry_gate(j, doperand[j].result() * h[j]);
    dh[j].add(doperand[j].result(), reset_after ? 1 : step.gates[j]);
  }
  dstates[0] = results_of(dh);
  return results_of(dx);
}

constexpr Cell gru{.gates = 3, .states = 1, .forward = forward, .backward = backward};

const auto ops = recurrence<gru>("gru", {}, {{"reset_after", true}});

}  // namespace
}  // namespace lockstep
