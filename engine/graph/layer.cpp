#include "engine/graph/layer.hpp"

#include "engine/core/text.hpp"

namespace lockstep {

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

ValueId Layer::keep(std::string_view suffix, Shape sizes, Role role,
                    Initializer initializer) const {
  return graph().add_value(fmt::format("{}.{}", name, suffix),
                           {assembly.options.real, std::move(sizes)}, role, initializer);
}

ValueId Layer::apply(std::string_view op, const std::vector<ValueId>& inputs,
                     Attributes defaults) const {
  Attributes given = attributes(op);
  given.merge(defaults);
  return graph().add_call(name, op, inputs, std::move(given))[0];
}

}  // namespace lockstep
