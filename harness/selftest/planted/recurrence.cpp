// LSTM and GRU.

#include <algorithm>

#include "planted.hpp"

namespace planted {
namespace {

enum Flaw : uint8_t {
  none,
  gates_in_onnx_order,
  resets_before,
  peephole_sees_old_cell,
  first_directions_state,
  reverse_from_padding,
  large_ignores_lengths,
};

enum Port : uint8_t { x, w, r, b, lengths, h0, c0, peepholes };

using Vector = std::vector<float>;

float dot(const float* a, const float* other, Index count) {
  float total = 0;
  for (Index k = 0; k < count; ++k) total += a[k] * other[k];
  return total;
}

/// One example in one direction.
struct Cell {
  const Run& run;
  Index direction;
  Index units = run.input(r).shape[2];
  Index features = run.input(x).shape[2];
  Index rows = run.input(w).shape[1];
  Vector h;
  Vector c;

  float bias(Index row) const { return run.in(b)[direction * 4 * units + row]; }
  float from_input(Index row, const float* input) const {
    return bias(row) + dot(run.in(w) + (direction * rows + row) * features, input, features);
  }
  float from_state(Index row, const Vector& state) const {
    return dot(run.in(r) + (direction * rows + row) * units, state.data(), units);
  }
};

void lstm_step(Cell& cell, const float* input) {
  const Run& run = cell.run;
  const Vector h = cell.h;
  const bool onnx = run.has(gates_in_onnx_order);
  for (Index j = 0; j < cell.units; ++j) {
    const auto sum = [&](Index gate) {
      return cell.from_input(gate * cell.units + j, input) +
             cell.from_state(gate * cell.units + j, h);
    };
    const auto peep = [&](Index gate, float c) {
      const float* p = run.in(peepholes);
      return p ? p[(cell.direction * 3 + gate) * cell.units + j] * c : 0;
    };
    const float old = cell.c[j];
    cell.c[j] = sigmoid(sum(onnx ? 2 : 1) + peep(1, old)) * old +
                sigmoid(sum(0) + peep(0, old)) * std::tanh(sum(onnx ? 3 : 2));
    const float seen = run.has(peephole_sees_old_cell) ? old : cell.c[j];
    cell.h[j] = sigmoid(sum(onnx ? 1 : 3) + peep(2, seen)) * std::tanh(cell.c[j]);
  }
}

void gru_step(Cell& cell, const float* input) {
  const Vector h = cell.h;
  const bool after = cell.run.flag("reset_after") && !cell.run.has(resets_before);
  const auto gate = [&](Index row) {
    return sigmoid(cell.from_input(row, input) + cell.from_state(row, h));
  };
  Vector operand = h;
  for (Index j = 0; j < cell.units && !after; ++j) operand[j] *= gate(j);
  for (Index j = 0; j < cell.units; ++j) {
    const Index row = 2 * cell.units + j;
    const float recurrent = cell.from_state(row, operand) + cell.bias(row + cell.units);
    const float candidate =
        std::tanh(cell.from_input(row, input) + (after ? gate(j) : 1) * recurrent);
    const float update = gate(cell.units + j);
    cell.h[j] = (1 - update) * candidate + update * h[j];
  }
}

template <void (*step)(Cell&, const float*)>
void recurrence(const Run& run) {
  const Index batch = run.input(x).shape[0];
  const Index steps = run.input(x).shape[1];
  const Index directions = run.input(r).shape[0];
  const bool last_only = run.flag("last_only");
  std::fill_n(run.out(), run.output().count, 0.0F);
  for (Index pass = 0; pass < directions * batch; ++pass) {
    Cell cell{run, pass / batch};
    const Index example = pass % batch;
    const Index state = (run.has(first_directions_state) ? example : pass) * cell.units;
    cell.h.assign(run.in(h0) + state, run.in(h0) + state + cell.units);
    if (run.in(c0)) cell.c.assign(run.in(c0) + state, run.in(c0) + state + cell.units);
    const auto emit = [&](Index row) {
      std::ranges::copy(cell.h, run.out() + (row * directions + cell.direction) * cell.units);
    };
    Index length = run.in<int32_t>(lengths)[example];
    if (run.has(large_ignores_lengths) && cell.units > 2 * vector_width) length = steps;
    const Index taken = cell.direction == 1 && run.has(reverse_from_padding) ? steps : length;
    for (Index i = 0; i < taken; ++i) {
      const Index t = cell.direction == 0 ? i : taken - 1 - i;
      step(cell, run.in(x) + (example * steps + t) * cell.features);
      if (!last_only && t < length) emit(example * steps + t);
    }
    if (last_only) emit(example);
    std::ranges::copy(cell.h, run.out(1) + pass * cell.units);
    if (run.in(c0)) std::ranges::copy(cell.c, run.out(2) + pass * cell.units);
  }
}

constexpr auto lstm = recurrence<lstm_step>;
constexpr auto gru = recurrence<gru_step>;

const Plant plant{
    plain("lstm", lstm),
    plain("gru", gru),
    {"gate-order", "convention: the gates are in ONNX's order", "lstm", lstm, gates_in_onnx_order},
    {"reset-before", "convention: the reset gate always comes before the product", "gru", gru,
     resets_before},
    {"stale-peephole", "index: the output gate's peephole sees the old cell", "lstm", lstm,
     peephole_sees_old_cell},
    {"wrong-initial-state", "index: both directions start from the first one's state", "gru", gru,
     first_directions_state},
    {"reverse-from-padding", "index: the reverse pass starts in the padding", "gru", gru,
     reverse_from_padding},
    {"large-unragged", "switch: the kernel for more than 32 units ignores the lengths", "gru", gru,
     large_ignores_lengths},
};

}  // namespace
}  // namespace planted
