#include "harness/diff/name_map.hpp"

#include <strings.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "engine/base/error.hpp"
#include "engine/io/unicode.hpp"

namespace lockstep {
namespace {

using namespace std::string_view_literals;

constexpr size_t max_map_bytes = 1 << 24;

/// The length of the separator that `text` starts with, if any. Braces let a JSON object through.
size_t separator_at(std::string_view text, bool between_names) {
  constexpr std::array separators{"->"sv, "=>"sv, "="sv, " "sv,  "\t"sv,     ","sv,
                                  ";"sv,  "{"sv,  "}"sv, ": "sv, "\u2192"sv, "\u00A0"sv};
  for (const std::string_view separator : separators) {
    if (text.starts_with(separator)) return separator.size();
  }
  return between_names && text.starts_with(':') ? 1 : 0;  // inside a name it is as in "dense:0"
}

/// The length of the quoted name that `text` starts with, or 0 if its quote is not closed.
size_t quoted_length(std::string_view text, bool escapes) {
  for (size_t i = 1; i < text.size(); ++i) {
    if (text[i] == text[0]) return i + 1;
    if (escapes && text[i] == '\\') ++i;
  }
  return 0;
}

/// Python's json module escapes every letter that is not ASCII, and some writers escape "/".
std::string unescaped(std::string_view quoted, const std::string& place) {
  const auto text = nlohmann::json::parse(quoted, nullptr, false);
  require(text.is_string(), "{}: {:.200} is not a JSON string", place, quoted);
  return text;
}

std::vector<std::string> names_in(std::string_view line, bool json, const std::string& place) {
  std::vector<std::string> names;
  while (!line.empty() && line[0] != '#' && !line.starts_with("//")) {
    size_t length = separator_at(line, true);
    if (length == 0 && (line[0] == '"' || line[0] == '\'')) {
      const bool escapes = json && line[0] == '"';
      length = quoted_length(line, escapes);
      require(length > 0, "{}: a quote is not closed", place);
      if (length > 2) {
        names.push_back(escapes ? unescaped(line.substr(0, length), place)
                                : std::string(line.substr(1, length - 2)));
      }
    } else if (length == 0) {
      while (length < line.size() && separator_at(line.substr(length), false) == 0) ++length;
      names.emplace_back(line.substr(0, length));
    }
    line.remove_prefix(length);
  }
  return names;
}

/// A spreadsheet does not quote a name for its spaces.
std::vector<std::string> cells_in(std::string_view line) {
  std::vector<std::string> cells;
  while (!line.empty()) {
    std::string_view cell = line.substr(0, line.find_first_of(",;\t"));
    line.remove_prefix(std::min(cell.size() + 1, line.size()));
    cell.remove_prefix(std::min(cell.find_first_not_of(' '), cell.size()));
    if (!cell.empty()) cells.emplace_back(cell.substr(0, cell.find_last_not_of(' ') + 1));
  }
  return cells;
}

/// A spreadsheet's first row.
bool is_heading(const std::vector<std::string>& names) {
  return names.size() == 2 && strcasecmp(names[0].c_str(), "expected") == 0 &&
         strcasecmp(names[1].c_str(), "actual") == 0;
}

/// As `first` spells it.
std::string plain(std::string name) {
  name.erase(0, name.find_first_not_of('/'));
  if (name.ends_with(".npy")) name.resize(name.size() - 4);
  return name;
}

}  // namespace

std::vector<NameRule> parse_name_map(std::string_view text, const std::string& file) {
  std::vector<NameRule> rules;
  bool json = false;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    const std::string place = fmt::format("{}:{}", file, number);
    const size_t indent = std::min(line.find_first_not_of(" \t"), line.size());
    json = json || line.substr(indent).starts_with('{');
    std::vector<std::string> names = names_in(line, json, place);
    if (!json && names.size() > 2 && cells_in(line).size() == 2) names = cells_in(line);
    if (rules.empty() && is_heading(names)) continue;
    require(names.size() % 2 == 0 && (json || names.size() <= 2),
            "{}: a line must be EXPECTED = ACTUAL, with quotes around a name that has spaces",
            place);
    for (size_t i = 0; i < names.size(); i += 2) {
      const NameRule rule{plain(names[i]), plain(names[i + 1]), place};
      const auto stars = std::ranges::count(rule.expected, '*');
      require(stars <= 1 && (rule.actual == "-" || std::ranges::count(rule.actual, '*') == stars),
              "{}: both names must have one '*', or neither", place);
      rules.push_back(rule);
    }
  }
  require(!rules.empty(), "{}: it holds no names", file);
  return rules;
}

std::vector<NameRule> read_name_map(const std::filesystem::path& file) {
  std::error_code not_a_file;
  const uintmax_t size = std::filesystem::file_size(file, not_a_file);
  require(not_a_file || size <= max_map_bytes, "{}: a map may have up to {} bytes", file.string(),
          max_map_bytes);
  return parse_name_map(to_utf8(read_text(file)), file);
}

}  // namespace lockstep
