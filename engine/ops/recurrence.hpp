// What the references of lstm and gru share: everything but the cell.
//
// One layer runs over x [B,T,I] in D directions, of which the second goes backwards. Example b has
// lengths[b] steps, from 0 to T. The rest of its x is never read, and the rest of its y is 0.
//
//   w [D,G H,I], r [D,G H,H]   the G gates' weights for the input and the state
//   b [D,4 H]                  biases
//   h0 [D,B,H]                 the initial state, as hn is the final one
//   y [B,T,D H]                every step's state, or with `last_only` the final ones as [B,D H]
//
// The gradient's op takes dy and then the same inputs, and runs the forward pass again.
#pragma once

#include <span>

#include "engine/ops/indexing.hpp"
#include "engine/ops/noisy.hpp"

namespace lockstep {

using Vector = std::vector<Noisy>;

/// One direction of one of the weight tensors, as a matrix with its gradient.
class Weights {
 public:
  Weights(const Tensor& all, int64_t direction);

  double operator[](int64_t flat) const { return values_[flat]; }
  /// Adds row `row` times `operand` to `sum`.
  void add_row(int64_t row, const Vector& operand, NoisyDot& sum) const;
  /// Given that sum's gradient, adds to those of the row and the operand.
  void add_gradients(int64_t row, const Vector& operand, const Noisy& dsum,
                     std::vector<NoisyDot>& doperand);
  NoisyDot& gradient(int64_t flat) { return gradient_[flat]; }
  void store_gradient(Array<Noisy>& all) const;

 private:
  int64_t direction_;
  int64_t columns_;
  std::span<const double> values_;
  std::vector<NoisyDot> gradient_;
};

/// One step of one example.
struct Step {
  Vector x;
  std::vector<Vector> before;  ///< Each state, h first.
  std::vector<Vector> after;
  Vector gates;  ///< Whatever the cell keeps for its gradient.
};

/// What makes a recurrence an LSTM or a GRU. `weights` holds w, r, b and any peepholes.
struct Cell {
  int64_t gates;
  size_t states;
  void (*forward)(const Call&, const std::vector<Weights>& weights, Step&);
  /// Turns the gradients of the states after the step into those before it, and gives x's.
  Vector (*backward)(const Call&, std::vector<Weights>& weights, const Step&,
                     std::vector<Vector>& dstates);
};

Vector results_of(const std::vector<NoisyDot>& sums);

std::vector<Shape> recurrence_shapes(const Cell& cell, const Call& call);
void recurrence_reference(const Cell& cell, const Call& call, const Inputs& in, Outputs& out);
void recurrence_gradient(GradientBuilder& g);

/// The op and its gradient's op. `more` follows the ports x, w, r, b, lengths and h0.
template <const Cell& cell>
Register<OpDef> recurrence(const std::string& name, const std::vector<Port>& more,
                           std::vector<AttributeDef> attributes) {
  attributes.push_back({"last_only", false});
  OpDef forward{.name = name,
                .inputs = {{"x", 3}, {"w", 3}, {"r", 3}, {"b"}, integers("lengths"), {"h0"}},
                .outputs = {{"y"}, {"hn"}},
                .attributes = std::move(attributes),
                .shapes = [](const Call& call) { return recurrence_shapes(cell, call); },
                .reference = [](const Call& call, const Inputs& in,
                                Outputs& out) { recurrence_reference(cell, call, in, out); }};
  forward.inputs.insert(forward.inputs.end(), more.begin(), more.end());
  if (cell.states > 1) forward.outputs.push_back({"cn"});

  OpDef backward = forward;
  backward.name += "_grad";
  backward.inputs.insert(backward.inputs.begin(), {"dy"});
  backward.outputs.clear();
  for (const Port& port : forward.inputs) {
    if (!port.integer) backward.outputs.push_back({"d" + port.name});
  }
  forward.gradient = recurrence_gradient;
  return Register<OpDef>({forward, backward});
}

}  // namespace lockstep
