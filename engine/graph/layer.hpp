#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/graph/network.hpp"

namespace lockstep {

/// What the layers of one model share while it is built.
struct Assembly {
  const Network& network;
  BuildOptions options;
  Model model;
  ValueId seed = 0;
  std::map<std::string, ValueId> outputs;  ///< By the name of a layer or a field.
  std::map<ValueId, ValueId> downcasts;
  std::vector<ValueId> losses;
  std::optional<ValueId> logits;
  /// Updates of values that the backward pass still has to read as they were.
  std::vector<std::function<void(Graph&)>> after_backward;

  /// The type of parameters, statistics and losses.
  DType wide() const { return widened(options.precision.storage); }
};

/// Adds up the losses, and adds the backward pass and the optimiser.
void add_training(Assembly& assembly);

/// The call that wrote a value, if it was one of this op.
const Node* written_by(const Graph& graph, ValueId id, std::string_view op);

/// One [[layer]] table, while its calls are added to the graph.
struct Layer {
  Assembly& assembly;
  const Setting& settings;
  std::string name;
  ValueId input = 0;

  Graph& graph() const { return assembly.model.graph; }
  bool training() const { return assembly.options.mode == Mode::training; }
  Shape shape() const { return graph()[input].type.shape; }
  /// The input's shape. Throws InputError unless an example has these axes, such as
  /// "steps,features".
  Shape shape_as(std::string_view axes) const;
  /// The input as [batch, features].
  ValueId flat_input() const;
  /// The field, or the output of the earlier layer, that a setting names.
  ValueId output_of(const Setting& layer_name) const;
  /// The `below` of the field that a value is. Throws InputError unless it is one of integers.
  int64_t limit_of(ValueId id) const;
  /// A piece of this layer, named "LAYER.SUFFIX", that has none of its settings.
  Layer part(std::string_view suffix, ValueId part_input) const;

  /// A real tensor named "LAYER.SUFFIX". It stays f32 in a network of 16 bits.
  ValueId keep(std::string_view suffix, Shape sizes, Role role, Initializer initializer = {}) const;
  /// The value in the network's storage type. An f32 one is downcast, once for all its users.
  ValueId stored(ValueId id) const;
  /// Those of the op's attributes that the layer's table sets.
  Attributes attributes(std::string_view op) const { return settings.attributes(find_op(op)); }
  /// Adds a call with those attributes, or else the `defaults`, and returns its outputs.
  std::vector<ValueId> call(std::string_view op, std::vector<ValueId> inputs,
                            Attributes defaults = {}) const;
  ValueId apply(std::string_view op, std::vector<ValueId> inputs, Attributes defaults = {}) const {
    return call(op, std::move(inputs), std::move(defaults))[0];
  }
  /// Applies an op of x, weights and perhaps a bias. They start as PyTorch's do.
  ValueId apply_weighted(std::string_view op, ValueId x, const Shape& weights, bool bias,
                         Attributes defaults = {}) const;
  /// A linear map of the input's last axis.
  ValueId project(int64_t features, bool bias = true) const;
};

/// A kind of layer. Register one to make `type = NAME` available in network files.
struct LayerDef {
  std::string name;
  std::vector<std::string> keys;  ///< Beside type, name and from.
  ValueId (*build)(const Layer&) = nullptr;
};

}  // namespace lockstep
