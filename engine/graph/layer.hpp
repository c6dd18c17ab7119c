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
  ValueId step = 0;
  std::map<std::string, ValueId> outputs;  ///< By layer name.
  std::vector<ValueId> losses;
  std::optional<ValueId> logits;
  /// Updates of values that the backward pass still has to read as they were.
  std::vector<std::function<void(Graph&)>> after_backward;
};

/// One [[layer]] table, while its calls are added to the graph.
struct Layer {
  Assembly& assembly;
  const Setting& settings;
  std::string name;
  ValueId input = 0;

  Graph& graph() const { return assembly.model.graph; }
  bool training() const { return assembly.options.mode == Mode::training; }
  Shape shape() const { return graph()[input].type.shape; }
  /// The input as [batch, features].
  ValueId flat_input() const;
  /// The output of the earlier layer that a setting names.
  ValueId output_of(const Setting& layer_name) const;

  /// A real tensor named "LAYER.SUFFIX".
  ValueId keep(std::string_view suffix, Shape sizes, Role role, Initializer initializer = {}) const;
  /// Those of the op's attributes that the layer's table sets.
  Attributes attributes(std::string_view op) const { return settings.attributes(find_op(op)); }
  /// Adds a call with those attributes, or else the `defaults`, and returns its first output.
  ValueId apply(std::string_view op, const std::vector<ValueId>& inputs,
                Attributes defaults = {}) const;
};

/// A kind of layer. Register one to make `type = NAME` available in network files.
struct LayerDef {
  std::string name;
  std::vector<std::string> keys;  ///< Beside type, name and from.
  ValueId (*build)(const Layer&) = nullptr;
};

}  // namespace lockstep
