#pragma once

#include <string_view>
#include <vector>

#include "engine/core/call.hpp"

namespace lockstep {

/// A tensor in a graph.
using ValueId = int;

/// What an op's gradient rule works with: one forward call, and a way to add backward calls.
class GradientBuilder {
 public:
  virtual ~GradientBuilder() = default;

  virtual const Call& call() const = 0;
  virtual ValueId input(size_t port) const = 0;
  virtual ValueId output(size_t port) const = 0;
  /// The gradient of the first output.
  virtual ValueId dy() const = 0;
  /// Whether the input is present and anything needs its gradient.
  virtual bool wants(size_t port) const = 0;

  virtual std::vector<ValueId> emit(std::string_view op, const std::vector<ValueId>& inputs,
                                    Attributes attributes) = 0;
  /// The same memory under another shape.
  virtual ValueId view(ValueId id, Shape shape) = 0;
  virtual Shape shape_of(ValueId id) const = 0;
  /// Declares `gradient` to be this call's share of the input's gradient.
  virtual void set(size_t port, ValueId gradient) = 0;

  /// For a call whose outputs are the gradients of the first inputs, in order.
  void set_all(const std::vector<ValueId>& gradients) {
    for (size_t port = 0; port < gradients.size(); ++port) set(port, gradients[port]);
  }

  /// If the input's gradient is wanted, adds the call that computes it.
  void derive(size_t port, std::string_view op, const std::vector<ValueId>& inputs,
              Attributes attributes = {}) {
    if (wants(port)) set(port, emit(op, inputs, std::move(attributes))[0]);
  }
};

}  // namespace lockstep
