#include <fmt/core.h>

#include "engine/core/tensor.hpp"
#include "lockstep/lockstep.hpp"

namespace lockstep {
namespace {

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    const bool plain = c != '"' && c != '\\' && static_cast<unsigned char>(c) >= ' ';
    result += plain ? std::string(1, c) : fmt::format("\\u{:04x}", int{c});
  }
  return result + '"';
}

std::string line_of(std::string_view key, std::string_view value) {
  return fmt::format("{} = {}\n", key, value);
}

std::string table(std::string_view header, const char* type, const std::vector<Option>& options) {
  std::string text = fmt::format("\n{}\n{}", header, Option("type", type).line());
  for (const Option& option : options) text += option.line();
  return text;
}

}  // namespace

Option::Option(std::string_view key, int value) : line_(line_of(key, std::to_string(value))) {}
Option::Option(std::string_view key, double value)
    : line_(line_of(key, fmt::format("{}", value))) {}
Option::Option(std::string_view key, bool value) : line_(line_of(key, value ? "true" : "false")) {}
Option::Option(std::string_view key, const char* value) : line_(line_of(key, quoted(value))) {}
Option::Option(std::string_view key, std::initializer_list<int> values)
    : line_(line_of(key, to_string(Shape(values.begin(), values.end())))) {}

Blueprint::Blueprint(const std::vector<int64_t>& input, int classes, int batch)
    : text_(line_of("input", to_string(input)) + Option("classes", classes).line() +
            Option("batch", batch).line()) {}

Blueprint Blueprint::from_toml(std::string text) {
  Blueprint blueprint;
  blueprint.text_ = std::move(text);
  return blueprint;
}

Blueprint& Blueprint::layer(const char* type, const std::vector<Option>& options) {
  text_ += table("[[layer]]", type, options);
  return *this;
}

Blueprint& Blueprint::optimizer(const char* type, double learning_rate,
                                const std::vector<Option>& options) {
  text_ += table("[optimizer]", type, options) + Option("learning_rate", learning_rate).line();
  return *this;
}

}  // namespace lockstep
