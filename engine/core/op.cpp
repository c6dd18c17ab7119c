#include "engine/core/op.hpp"

#include <algorithm>

#include "engine/core/text.hpp"

namespace lockstep {

void AttributeDef::validate(const Attribute& given) const {
  const std::string found = fmt::format("'{}' is {}", name, to_string(given));
  require(given.index() == value.index(), "{}, but must be of the same type as {}", found,
          to_string(value));
  const auto require_in_range = [&](double number) {
    require(!std::isnan(number), "{}, but must be a number", found);
    require(number >= min, "{}, but must be at least {}", found, min);
    require(number <= max, "{}, but must be at most {}", found, max);
  };
  if (const auto* integer = std::get_if<int64_t>(&given)) require_in_range(double(*integer));
  if (const auto* real = std::get_if<double>(&given)) require_in_range(*real);
  if (const auto* list = std::get_if<Shape>(&given)) {
    const size_t length = std::get<Shape>(value).size();
    require(length == 0 || list->size() == length, "{}, but must have {} entries", found, length);
    for (const int64_t entry : *list) require_in_range(double(entry));
  }
}

Tensor Expected::tensor(DType dtype) const {
  std::vector<double> elements(values.size());
  std::ranges::transform(values, elements.begin(), &Approx::value);
  return {{dtype, shape}, std::move(elements)};
}

const AttributeDef& OpDef::attribute(std::string_view attribute_name) const {
  const auto found = std::ranges::find(attributes, attribute_name, &AttributeDef::name);
  if (found == attributes.end()) {
    throw InputError(unknown_name("attribute", attribute_name, names_of(attributes)));
  }
  return *found;
}

int OpDef::updated_input(size_t output) const {
  const auto found = std::ranges::find(inputs, outputs[output].name, &Port::name);
  return found == inputs.end() ? -1 : int(found - inputs.begin());
}

const OpDef& find_op(std::string_view name) {
  const auto& ops = registered<OpDef>();
  const auto found = std::ranges::find(ops, name, &OpDef::name);
  if (found == ops.end()) throw InputError(unknown_name("op", name, op_names()));
  return *found;
}

std::vector<std::string> op_names() {
  std::vector<std::string> names = names_of(registered<OpDef>());
  std::ranges::sort(names);
  return names;
}

Outputs evaluate(const Call& call, const Inputs& inputs) {
  const OpDef& op = find_op(call.op);
  require(std::ranges::equal(inputs, call.inputs, {}, &Tensor::shape, &TensorType::shape),
          "the tensors given do not fit {}", to_string(call));
  Outputs outputs;
  outputs.reserve(call.outputs.size());
  for (const TensorType& type : call.outputs) outputs.emplace_back(type.shape);
  op.reference(call, inputs, outputs);
  return outputs;
}

void require_shape(const Call& call, size_t input, const Shape& shape) {
  if (input >= call.inputs.size() || call.shape(input) == shape) return;
  fail("'{}' has shape {}, but must have shape {}", find_op(call.op).inputs[input].name,
       to_string(call.shape(input)), to_string(shape));
}

std::vector<Shape> same_shapes(const Call& call) {
  for (size_t i = 1; i < call.inputs.size(); ++i) require_shape(call, i, call.shape(0));
  return {call.shape(0)};
}

}  // namespace lockstep
