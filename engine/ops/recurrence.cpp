#include "engine/ops/recurrence.hpp"

#include <algorithm>

namespace lockstep {
namespace {

constexpr size_t lengths_port = 4;
constexpr size_t first_state = 5;

bool is_gradient(const Call& call) { return call.op.ends_with("_grad"); }

/// One direction of a call. `in` holds the forward op's inputs.
class Pass {
 public:
  Pass(const Cell& cell, const Call& call, std::span<const Tensor> in, int64_t direction)
      : cell_(cell), call_(call), in_(in), d_(direction), size_(in[2].shape[2]) {
    for (const size_t port : weight_ports()) weights_.emplace_back(in[port], direction);
  }

  void forward(NoisyOutputs& out) const {
    for (int64_t b = 0; b < in_[0].shape[0]; ++b) {
      std::vector<Vector> states = initial(b);
      for (const auto& [t, step] : run(b)) {
        states = step.after;
        if (!last_only()) std::ranges::copy(states[0], &out[0](b, t, d_ * size_));
      }
      if (last_only()) std::ranges::copy(states[0], &out[0](b, d_ * size_));
      for (size_t s = 0; s < states.size(); ++s) {
        std::ranges::copy(states[s], &out[1 + s](d_, b, 0));
      }
    }
  }

  void backward(const Tensor& dy, NoisyOutputs& out) {
    for (int64_t b = 0; b < in_[0].shape[0]; ++b) {
      std::vector dstates(cell_.states, Vector(size_));
      if (last_only()) std::copy_n(&dy(b, d_ * size_), size_, dstates[0].begin());
      auto steps = run(b);
      std::ranges::reverse(steps);
      for (const auto& [t, step] : steps) {
        for (int64_t j = 0; j < size_ && !last_only(); ++j) {
          dstates[0][j] = dstates[0][j] + dy(b, t, d_ * size_ + j);
        }
        const Vector dx = cell_.backward(call_, weights_, step, dstates);
        for (int64_t i = 0; i < std::ssize(dx); ++i) out[0](b, t, i) = out[0](b, t, i) + dx[i];
      }
      for (size_t s = 0; s < dstates.size(); ++s) {
        std::ranges::copy(dstates[s], &out[gradient_port(first_state + s)](d_, b, 0));
      }
    }
    for (size_t i = 0; i < weights_.size(); ++i) {
      weights_[i].store_gradient(out[gradient_port(weight_ports()[i])]);
    }
  }

 private:
  bool last_only() const { return call_.flag("last_only"); }
  static size_t gradient_port(size_t port) { return port < lengths_port ? port : port - 1; }

  std::vector<size_t> weight_ports() const {
    std::vector<size_t> ports{1, 2, 3};
    if (in_.size() > first_state + cell_.states) ports.push_back(in_.size() - 1);
    return ports;
  }

  std::vector<Vector> initial(int64_t b) const {
    std::vector<Vector> states;
    for (const Tensor& state : in_.subspan(first_state, cell_.states)) {
      states.emplace_back(&state(d_, b, 0), &state(d_, b, 0) + size_);
    }
    return states;
  }

  /// An example's steps in the order in which they are taken, each with its time.
  std::vector<std::pair<int64_t, Step>> run(int64_t b) const {
    const Tensor& x = in_[0];
    const int64_t length = index_at(in_[lengths_port], b, x.shape[1] + 1);
    std::vector<std::pair<int64_t, Step>> steps;
    for (int64_t i = 0; i < length; ++i) {
      const int64_t t = d_ == 0 ? i : length - 1 - i;
      Step step{.x = Vector(&x(b, t, 0), &x(b, t, 0) + x.shape[2]),
                .before = i == 0 ? initial(b) : steps.back().second.after};
      step.after = step.before;
      cell_.forward(call_, weights_, step);
      steps.emplace_back(t, std::move(step));
    }
    return steps;
  }

  const Cell& cell_;
  const Call& call_;
  std::span<const Tensor> in_;
  int64_t d_;
  int64_t size_;
  std::vector<Weights> weights_;
};

}  // namespace

Weights::Weights(const Tensor& all, int64_t direction)
    : direction_(direction),
      columns_(all.shape.back()),
      values_(&all[direction * all.count() / all.shape[0]], all.count() / all.shape[0]),
      gradient_(values_.size()) {}

void Weights::add_row(int64_t row, const Vector& operand, NoisyDot& sum) const {
  NoisyDot local = sum;  // so that the compiler keeps it in registers
  for (int64_t k = 0; k < columns_; ++k) local.add(values_[row * columns_ + k], operand[k]);
  sum = local;
}

void Weights::add_gradients(int64_t row, const Vector& operand, const Noisy& dsum,
                            std::vector<NoisyDot>& doperand) {
  for (int64_t k = 0; k < columns_; ++k) {
    gradient_[row * columns_ + k].add(dsum, operand[k]);
    doperand[k].add(values_[row * columns_ + k], dsum);
  }
}

void Weights::store_gradient(Array<Noisy>& all) const {
  std::ranges::copy(results_of(gradient_), &all[direction_ * std::ssize(gradient_)]);
}

Vector results_of(const std::vector<NoisyDot>& sums) {
  Vector results(sums.size());
  std::ranges::transform(sums, results.begin(), &NoisyDot::result);
  return results;
}

std::vector<Shape> recurrence_shapes(const Cell& cell, const Call& call) {
  const size_t first = is_gradient(call) ? 1 : 0;
  const Shape& x = call.shape(first);
  const int64_t directions = call.shape(first + 1)[0];
  const int64_t size = call.shape(first + 2)[2];
  require(directions <= 2, "'w' has {} directions, but there can be only 1 or 2", directions);
  const Shape state{directions, x[0], size};
  std::vector<Shape> inputs{x,
                            {directions, cell.gates * size, x[2]},
                            {directions, cell.gates * size, size},
                            {directions, 4 * size},
                            {x[0]}};
  inputs.insert(inputs.end(), cell.states, state);
  inputs.push_back({directions, 3 * size});
  inputs.resize(call.inputs.size() - first);
  for (size_t i = 0; i < inputs.size(); ++i) require_shape(call, first + i, inputs[i]);

  std::vector outputs(1 + cell.states, state);
  outputs[0] = {x[0], directions * size};
  if (!call.flag("last_only")) outputs[0].insert(outputs[0].begin() + 1, x[1]);
  if (!is_gradient(call)) return outputs;
  require_shape(call, 0, outputs[0]);
  inputs.erase(inputs.begin() + lengths_port);
  return inputs;
}

void recurrence_reference(const Cell& cell, const Call& call, const Inputs& in, Outputs& out) {
  const auto inputs = std::span(in).subspan(is_gradient(call) ? 1 : 0);
  NoisyOutputs noisy = noisy_like(out);
  for (int64_t direction = 0; direction < inputs[1].shape[0]; ++direction) {
    Pass pass(cell, call, inputs, direction);
    if (is_gradient(call)) {
      pass.backward(in[0], noisy);
    } else {
      pass.forward(noisy);
    }
  }
  settle(noisy, out);
}

void recurrence_gradient(GradientBuilder& g) {
  std::vector<ValueId> inputs{g.dy()};
  for (size_t port = 0; port < g.call().inputs.size(); ++port) inputs.push_back(g.input(port));
  const std::vector<ValueId> gradients = g.emit(g.call().op + "_grad", inputs, g.call().attributes);
  for (size_t i = 0; i < gradients.size(); ++i) g.set(i < lengths_port ? i : i + 1, gradients[i]);
}

}  // namespace lockstep
