#include "engine/graph/graph.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "engine/base/hash.hpp"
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

std::vector<std::byte> Graph::initial_bytes(ValueId id) const {
  const Value& value = values_[id];
  const auto [center, spread, zero_row] = value.initializer;
  std::vector<std::byte> bytes(value.type.bytes());
  if (center == 0 && spread <= 0) return bytes;
  const DTypeInfo& type = info(value.type.dtype);
  Random random(seed_, stream_named(value.name));
  std::array<double, 1024> buffer;  // a piece at a time stays in the cache
  for (size_t done = 0, count = value.type.count(); done < count; done += buffer.size()) {
    const std::span piece(buffer.data(), std::min(buffer.size(), count - done));
    std::ranges::fill(piece, center);
    if (spread > 0) random.fill_uniform(piece, center - spread, center + spread);
    if (is_real(value.type.dtype)) info(DType::f32).round(piece);
    type.encode(piece, &bytes[done * type.bytes]);
  }
  if (zero_row >= 0) {
    const size_t width = value.type.shape[1] * type.bytes;
    std::fill_n(&bytes[zero_row * width], width, std::byte{0});
  }
  return bytes;
}

Tensor Graph::initial(ValueId id) const {
  return Tensor::decode(values_[id].type, initial_bytes(id).data());
}

std::string Graph::claim(const std::string& name) {
  std::string unique = name;
  for (int copy = 2; !names_.insert(unique).second; ++copy) {
    unique = fmt::format("{}.{}", name, copy);
  }
  return unique;
}

}  // namespace lockstep
