// The only file that includes the TOML parser, which is slow to compile.

#include "engine/io/toml.hpp"

#include <toml++/toml.h>

#include <sstream>

#include "engine/base/file.hpp"
#include "engine/io/setting.hpp"

namespace lockstep {
namespace {

std::string place_of(const std::filesystem::path& file, const toml::source_region& region) {
  return fmt::format("{}:{}:{}", file.string(), region.begin.line, region.begin.column);
}

Setting convert(const std::filesystem::path& file, std::string_view name, const toml::node& node) {
  Setting setting{std::string(name), place_of(file, node.source()), Setting::Table{}, {}};
  if (const auto* table = node.as_table()) {
    for (const auto& [key, child] : *table) setting.children.push_back(convert(file, key, child));
  } else if (const auto* array = node.as_array()) {
    setting.value = Setting::List{};
    for (const toml::node& child : *array) setting.children.push_back(convert(file, name, child));
  } else if (const auto* integer = node.as_integer()) {
    setting.value = integer->get();
  } else if (const auto* real = node.as_floating_point()) {
    setting.value = real->get();
  } else if (const auto* flag = node.as_boolean()) {
    setting.value = flag->get();
  } else if (const auto* text = node.as_string()) {
    setting.value = text->get();
  } else {
    setting.reject(fmt::format("'{}' is a date or a time, which no setting takes", name));
  }
  return setting;
}

}  // namespace

std::string toml_string(const std::string& text) {
  std::ostringstream stream;
  const toml::value<std::string> value(text);
  stream << toml::toml_formatter(value, toml::format_flags::none);
  return stream.str();
}

Setting read_toml(const std::filesystem::path& file) { return parse_toml(read_file(file), file); }

Setting parse_toml(std::string_view text, const std::filesystem::path& origin) {
  try {
    return convert(origin, "", toml::parse(text));
  } catch (const toml::parse_error& error) {
    fail<PlacedError>("{}: {}", place_of(origin, error.source()), error.description());
  }
}

}  // namespace lockstep
