#include "harness/diff/name_map.hpp"

#include <strings.h>

#include <algorithm>
#include <array>

#include "engine/core/error.hpp"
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

std::vector<std::string> names_in(std::string_view line, const std::string& place) {
  std::vector<std::string> names;
  while (!line.empty() && line[0] != '#' && !line.starts_with("//")) {
    size_t length = separator_at(line, true);
    if (length == 0 && (line[0] == '"' || line[0] == '\'')) {
      length = line.find(line[0], 1) + 1;
      require(length > 0, "{}: a quote is not closed", place);
      if (length > 2) names.emplace_back(line.substr(1, length - 2));
    } else if (length == 0) {
      while (length < line.size() && separator_at(line.substr(length), false) == 0) ++length;
      names.emplace_back(line.substr(0, length));
    }
    line.remove_prefix(length);
  }
  return names;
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
    const std::vector<std::string> names = names_in(line, place);
    json = json || line.starts_with('{');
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
