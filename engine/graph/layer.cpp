#include "engine/graph/layer.hpp"

#include <algorithm>
#include <cmath>

#include "engine/base/text.hpp"

namespace lockstep {

const Node* written_by(const Graph& graph, ValueId id, std::string_view op) {
  for (const Node& node : graph.nodes()) {
    if (node.call.op == op && node.outputs[0] == graph[id].storage) return &node;
  }
  return nullptr;
}

Shape Layer::shape_as(std::string_view axes) const {
  Shape sizes = shape();
  require(std::ssize(sizes) == std::ranges::count(axes, ',') + 2,
          "expected examples of shape [{}], got {}", axes,
          to_string(Shape(sizes.begin() + 1, sizes.end())));
  return sizes;
}

ValueId Layer::flat_input() const {
  const Shape sizes = shape();
  return graph().view(input, {sizes[0], element_count(sizes) / sizes[0]});
}

ValueId Layer::output_of(const Setting& layer_name) const {
  const auto found = assembly.outputs.find(layer_name.text());
  if (found != assembly.outputs.end()) return found->second;
  std::vector<std::string> earlier;
  earlier.reserve(assembly.outputs.size());
  for (const auto& output : assembly.outputs) earlier.push_back(output.first);
  layer_name.reject(unknown_name("earlier layer", layer_name.text(), earlier));
}

int64_t Layer::limit_of(ValueId id) const {
  const std::vector<ValueId>& fields = assembly.model.fields;
  const auto position = size_t(std::ranges::find(fields, graph()[id].storage) - fields.begin());
  require(position < fields.size() && assembly.network.fields[position].below > 0,
          "expected integers, but '{}' is not a field with 'below'", graph()[id].name);
  return assembly.network.fields[position].below;
}

Layer Layer::part(std::string_view suffix, ValueId part_input) const {
  static const Setting none;
  return {assembly, none, fmt::format("{}.{}", name, suffix), part_input};
}

ValueId Layer::keep(std::string_view suffix, Shape sizes, Role role,
                    Initializer initializer) const {
  return graph().add_value(fmt::format("{}.{}", name, suffix), {assembly.wide(), std::move(sizes)},
                           role, initializer);
}

ValueId Layer::stored(ValueId id) const {
  const DType storage = assembly.options.precision.storage;
  const Value value = graph()[id];
  if (value.type.dtype == storage || !is_real(value.type.dtype)) return id;
  if (!assembly.downcasts.contains(value.storage)) {
    const std::string copy = fmt::format("{}.{}", value.name, info(storage).name);
    assembly.downcasts[value.storage] =
        graph().add_call(name, "narrow", {value.storage}, {}, copy)[0];
  }
  return graph().view(assembly.downcasts[value.storage], value.type.shape);
}

std::vector<ValueId> Layer::call(std::string_view op, std::vector<ValueId> inputs,
                                 Attributes defaults) const {
  const std::vector<Port>& ports = find_op(op).inputs;
  for (size_t i = 0; i < std::min(inputs.size(), ports.size()); ++i) {
    if (!ports[i].wide) inputs[i] = stored(inputs[i]);
  }
  Attributes given = attributes(op);
  given.merge(defaults);
  return graph().add_call(name, op, inputs, std::move(given));
}

ValueId Layer::apply_weighted(std::string_view op, ValueId x, const Shape& weights, bool bias,
                              Attributes defaults) const {
  const double fan_in = double(element_count(weights)) / double(weights[0]);
  const Initializer uniform{.spread = 1 / std::sqrt(fan_in)};
  std::vector<ValueId> inputs{x, keep("weight", weights, Role::parameter, uniform)};
  if (bias) inputs.push_back(keep("bias", {weights[0]}, Role::parameter, uniform));
  return apply(op, inputs, std::move(defaults));
}

ValueId Layer::project(int64_t features, bool bias) const {
  Shape sizes = shape();
  require(sizes.size() > 1, "the examples are single numbers, with no axis of features");
  const int64_t width = std::exchange(sizes.back(), features);
  const ValueId rows = graph().view(input, {element_count(sizes) / features, width});
  return graph().view(apply_weighted("linear", rows, {features, width}, bias), sizes);
}

}  // namespace lockstep
