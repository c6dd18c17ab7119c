#include "engine/graph/graph.hpp"

#include "engine/core/hash.hpp"
#include "engine/core/op.hpp"
#include "engine/core/random.hpp"

namespace lockstep {

std::vector<ValueId> Graph::with_role(Role role) const {
  std::vector<ValueId> ids;
  for (ValueId id = 0; id < std::ssize(values_); ++id) {
    if (values_[id].role == role && values_[id].storage == id) ids.push_back(id);
  }
  return ids;
}

std::vector<ValueId> Graph::saved_values() const {
  std::vector<ValueId> ids;
  for (const Role role : {Role::parameter, Role::statistic, Role::state}) {
    for (const ValueId id : with_role(role)) ids.push_back(id);
  }
  return ids;
}

ValueId Graph::add_value(const std::string& name, TensorType type, Role role,
                         Initializer initializer) {
  require_fits_in_memory(name, type);
  const auto id = ValueId(values_.size());
  values_.push_back({claim(name), std::move(type), role, initializer, id});
  return id;
}

std::vector<ValueId> Graph::add_call(const std::string& layer, std::string_view op,
                                     const std::vector<ValueId>& inputs, Attributes attributes,
                                     const std::string& name) {
  std::vector<TensorType> types;
  types.reserve(inputs.size());
  for (const ValueId input : inputs) types.push_back(values_[input].type);
  Node node{layer,
            make_call(op, std::move(types), std::move(attributes), precision_.storage),
            inputs,
            {}};
  const OpDef& definition = find_op(op);
  for (size_t port = 0; port < node.call.outputs.size(); ++port) {
    std::string output_name = name.empty() ? layer : name;
    if (port > 0) output_name += "." + definition.outputs[port].name;
    const int updated = definition.updated_input(port);
    node.outputs.push_back(updated >= 0
                               ? inputs[updated]
                               : add_value(output_name, node.call.outputs[port], Role::activation));
  }
  nodes_.push_back(std::move(node));
  return nodes_.back().outputs;
}

ValueId Graph::view(ValueId id, Shape shape) {
  Value value = values_[id];
  if (value.type.shape == shape) return id;
  if (element_count(shape) != value.type.count()) {
    fail("shape {} cannot be viewed as {}", to_string(value.type.shape), to_string(shape));
  }
  value.type.shape = std::move(shape);
  values_.push_back(std::move(value));
  return ValueId(values_.size() - 1);
}

void Graph::rename(ValueId id, const std::string& name) {
  names_.erase(values_[id].name);
  values_[id].name = claim(name);
}

Tensor Graph::initial(ValueId id) const {
  const Value& value = values_[id];
  const auto [center, spread, zero_row] = value.initializer;
  std::vector<double> elements(value.type.count(), center);
  if (spread > 0) {
    Random random(seed_, stream_named(value.name));
    for (double& element : elements) element = random.uniform(center - spread, center + spread);
  }
  if (zero_row >= 0) {
    const int64_t width = value.type.shape[1];
    std::fill_n(elements.begin() + zero_row * width, width, 0.0);
  }
  Tensor tensor({is_real(value.type.dtype) ? DType::f32 : DType::i32, value.type.shape},
                std::move(elements));
  tensor.dtype = value.type.dtype;
  return tensor;
}

std::string Graph::claim(const std::string& name) {
  std::string unique = name;
  for (int copy = 2; !names_.insert(unique).second; ++copy) {
    unique = fmt::format("{}.{}", name, copy);
  }
  return unique;
}

}  // namespace lockstep
