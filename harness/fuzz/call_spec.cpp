#include "harness/fuzz/call_spec.hpp"

#include <algorithm>
#include <cmath>

#include "harness/cases/generator.hpp"

namespace lockstep {
namespace {

Setting list_of(const std::string& name, const Shape& numbers) {
  Setting list{.name = name, .value = Setting::List{}};
  for (const int64_t number : numbers) list.children.push_back({.name = name, .value = number});
  return list;
}

Setting setting_of(const std::string& name, const Attribute& attribute) {
  if (const auto* list = std::get_if<Shape>(&attribute)) return list_of(name, *list);
  if (const auto* real = std::get_if<double>(&attribute)) return {.name = name, .value = *real};
  if (const auto* flag = std::get_if<bool>(&attribute)) return {.name = name, .value = *flag};
  return {.name = name, .value = std::get<int64_t>(attribute)};
}

bool holds_special(const Setting& setting) {
  return (setting.is<double>() && !std::isfinite(setting.real())) ||
         std::ranges::any_of(setting.children, holds_special);
}

CallSpec::Input input_from(const Port& port, const Setting* fallback, const Setting* own) {
  CallSpec::Input input{&port};
  for (const Setting* spec : {fallback, own}) {
    const Setting* sizes = spec && spec->is<Setting::Table>() ? spec->find("shape") : spec;
    if (sizes) input.shape = sizes->shape();
  }
  // The defaults of integers are taken over, so that they can be varied.
  for (const Setting* spec : {port.integer ? fallback : nullptr, own}) {
    if (!spec || !spec->is<Setting::Table>()) continue;
    input.generator = *spec;
    erase_key(input.generator, "shape");
  }
  return input;
}

/// An index is below its size, and a length may equal it.
void follow_size(Setting& generator, int64_t size, int64_t to) {
  for (Setting& key : generator.children) {
    if (key.name == "below") {
      const int64_t limit = key.integer(1);
      if (limit == size || (limit < size && limit > to)) key.value = to;
    }
    for (Setting& item : key.children) {
      const auto number = int64_t(item.real());
      if (number == size) item.value = to;
      if (number < size && number >= to) item.value = to - 1;
    }
  }
}

}  // namespace

void set_key(Setting& table, const std::string& key, const decltype(Setting::value)& value) {
  erase_key(table, key);
  table.children.push_back({.name = key, .value = value});
}

bool erase_key(Setting& table, std::string_view key) {
  return std::erase_if(table.children, [&](const Setting& child) { return child.name == key; }) > 0;
}

CallSpec CallSpec::from(const Setting& file, Setting table, int64_t n) {
  CallSpec spec{.op = &find_op(file.at("op").text()), .name = table.at("name").text()};
  fill_in(table, n);
  const Setting* defaults = file.find("defaults");
  if (defaults) spec.defaults = *defaults;
  const Setting& inputs = table.at("inputs");
  for (const Port& port : spec.op->inputs) {
    if (port.optional && !inputs.find(port.name)) break;
    spec.inputs.push_back(
        input_from(port, defaults ? defaults->find(port.name) : nullptr, inputs.find(port.name)));
  }
  if (spec.op->gradient && inputs.find("dy")) spec.dy = inputs.at("dy");
  for (const char* key : {"data", "mean", "spread"}) {
    if (table.find(key)) spec.generator.children.push_back(table.at(key));
  }
  if (table.find("attributes")) spec.attributes = table.at("attributes").attributes(*spec.op);
  for (const AttributeDef& attribute : spec.op->attributes) {
    spec.attributes.emplace(attribute.name, attribute.value);
  }
  return spec;
}

std::optional<Call> CallSpec::call() const {
  std::vector<TensorType> types;
  types.reserve(inputs.size());
  for (const Input& input : inputs) {
    types.push_back({input.port->integer ? DType::i32 : DType::f32, input.shape});
  }
  try {
    return make_call(op->name, types, attributes);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::vector<OpCase> CallSpec::cases() const {
  Setting ports{.name = "inputs"};
  for (const Input& input : inputs) {
    Setting& spec = ports.children.emplace_back(input.generator);
    spec.name = input.port->name;
    spec.children.push_back(list_of("shape", input.shape));
  }
  if (dy) ports.children.push_back(*dy);
  Setting settings{.name = "attributes"};
  for (const auto& [key, value] : attributes) settings.children.push_back(setting_of(key, value));

  Setting table = generator;
  set_key(table, "name", name);
  table.children.insert(table.children.end(), {ports, settings});
  Setting file{.children = {{.name = "case", .value = Setting::List{}, .children = {table}}}};
  set_key(file, "op", op->name);
  if (defaults) file.children.push_back(*defaults);
  return load_op_cases(file);
}

bool CallSpec::special() const {
  return (dy && holds_special(*dy)) ||
         std::ranges::any_of(inputs, holds_special, &Input::generator);
}

std::vector<int64_t*> CallSpec::multiples_of(int64_t size) {
  std::vector<int64_t*> found;
  for (Input& input : inputs) {
    for (int64_t& extent : input.shape) {
      if (extent == size || (size > 1 && extent % size == 0)) found.push_back(&extent);
    }
  }
  for (auto& [key, value] : attributes) {
    auto* list = std::get_if<Shape>(&value);
    auto* one = std::get_if<int64_t>(&value);
    for (int64_t& number : list ? std::span(*list) : std::span(one, one ? 1 : 0)) {
      if (size > 1 && number > 0 && number % size == 0) found.push_back(&number);
    }
  }
  found.resize(std::min<size_t>(found.size(), 64));
  return found;
}

void CallSpec::resize(int64_t size, int64_t to, uint64_t chosen) {
  for (int64_t* number : multiples_of(size)) {
    if ((chosen & 1) != 0) *number = *number / size * to;
    chosen >>= 1;
  }
  for (Input& input : inputs) {
    if (input.port->integer && !input.shape.empty()) follow_size(input.generator, size, to);
  }
}

}  // namespace lockstep
