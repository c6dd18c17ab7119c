#include "engine/io/setting.hpp"

#include <algorithm>
#include <array>

#include "engine/base/text.hpp"

namespace lockstep {
namespace {

[[noreturn]] void wrong_type(const Setting& setting, std::string_view wanted) {
  // In the order of Setting::value's alternatives.
  constexpr std::array kinds{"a table",          "a list",        "a whole number",
                             "a decimal number", "true or false", "text"};
  setting.reject(
      fmt::format("'{}' must be {}, not {}", setting.name, wanted, kinds[setting.value.index()]));
}

template <class T>
const T& as(const Setting& setting, std::string_view wanted) {
  if (!setting.is<T>()) wrong_type(setting, wanted);
  return std::get<T>(setting.value);
}

}  // namespace

int64_t Setting::integer(int64_t min, int64_t max) const {
  const int64_t number = as<int64_t>(*this, "a whole number");
  if (number < min) reject(fmt::format("'{}' is {}, but must be at least {}", name, number, min));
  if (number > max) reject(fmt::format("'{}' is {}, but must be at most {}", name, number, max));
  return number;
}

double Setting::real() const {
  return is<int64_t>() ? double(std::get<int64_t>(value)) : as<double>(*this, "a number");
}

bool Setting::flag() const { return as<bool>(*this, "true or false"); }

const std::string& Setting::text() const { return as<std::string>(*this, "text in quotes"); }

const std::string& Setting::identifier() const {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) || c == '_' || c == '-' || c > 127;
  };
  if (text().empty() || !std::ranges::all_of(text(), allowed)) {
    reject(
        fmt::format("'{}' is \"{}\", but must consist of letters, digits, _ and -", name, text()));
  }
  return text();
}

size_t Setting::choice(const std::vector<std::string>& choices) const {
  const auto found = std::ranges::find(choices, text());
  if (found == choices.end()) reject(unknown_name(name, text(), choices));
  return found - choices.begin();
}

const std::vector<Setting>& Setting::items() const {
  if (is<Table>()) reject(fmt::format("'{0}' must be a list: write [[{0}]] above each", name));
  as<List>(*this, "a list");
  return children;
}

const std::vector<Setting>& Setting::entries() const {
  as<Table>(*this, "a table");
  return children;
}

Shape Setting::shape() const {
  as<List>(*this, "a list of sizes");
  Shape sizes;
  for (const Setting& size : children) sizes.push_back(size.integer(1));
  blame([&] { element_count(sizes); });
  return sizes;
}

Attribute Setting::attribute(const AttributeDef& definition) const {
  const auto whole = [](const Setting& setting) { return as<int64_t>(setting, "a whole number"); };
  Attribute result = definition.value;
  if (auto* list = std::get_if<Shape>(&result)) {
    if (is<List>()) {
      list->resize(children.size());
      std::ranges::transform(children, list->begin(), whole);
    } else {
      list->assign(std::max<size_t>(list->size(), 1), whole(*this));
    }
  }
  if (auto* number = std::get_if<int64_t>(&result)) *number = whole(*this);
  if (auto* number = std::get_if<double>(&result)) *number = real();
  if (auto* truth = std::get_if<bool>(&result)) *truth = flag();
  blame([&] { definition.validate(result); });
  return result;
}

Attributes Setting::attributes(const OpDef& op) const {
  Attributes given;
  for (const AttributeDef& definition : op.attributes) {
    if (const Setting* setting = find(definition.name)) {
      given[definition.name] = setting->attribute(definition);
    }
  }
  return given;
}

const Setting* Setting::find(std::string_view key) const {
  const auto found = std::ranges::find(entries(), key, &Setting::name);
  return found == children.end() ? nullptr : &*found;
}

const Setting& Setting::at(std::string_view key) const {
  if (const Setting* found = find(key)) return *found;
  const std::string similar = nearest(key, names_of(children));
  reject(fmt::format("'{}' is missing{}", key,
                     similar.empty() ? "" : fmt::format("; is '{}' a mistake for it?", similar)));
}

int64_t Setting::integer_or(std::string_view key, int64_t fallback, int64_t min) const {
  const Setting* found = find(key);
  return found ? found->integer(min) : fallback;
}

double Setting::real_or(std::string_view key, double fallback) const {
  const Setting* found = find(key);
  return found ? found->real() : fallback;
}

bool Setting::flag_or(std::string_view key, bool fallback) const {
  const Setting* found = find(key);
  return found ? found->flag() : fallback;
}

void Setting::allow_only(const std::vector<std::string>& keys) const {
  for (const Setting& entry : entries()) {
    if (std::ranges::find(keys, entry.name) == keys.end()) {
      entry.reject(unknown_name("key", entry.name, keys));
    }
  }
}

void Setting::reject(std::string_view cause) const { fail<PlacedError>("{}: {}", place, cause); }

}  // namespace lockstep
