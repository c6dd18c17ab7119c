#include "harness/diff/name_map.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/base/error.hpp"
#include "engine/io/unicode.hpp"

namespace lockstep {
namespace {

constexpr size_t max_map_bytes = 1 << 24;

/// As `first` spells it.
std::string plain(std::string name) {
  name.erase(0, name.find_first_not_of('/'));
  if (name.ends_with(".npy")) name.resize(name.size() - 4);
  return name;
}

NameRule rule_of(const std::string& expected, const std::string& actual, const std::string& place) {
  const auto stars = std::ranges::count(expected, '*');
  require(stars <= 1 && (actual == "-" || std::ranges::count(actual, '*') == stars),
          "{}: both names must have one '*', or neither", place);
  return {plain(expected), plain(actual), place};
}

/// The names between a line's "=" or ",", up to any comment. Quotes protect all three.
std::vector<std::string> names_in(std::string_view line, const std::string& place) {
  std::vector<std::string> names;
  while (true) {
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    if (line.empty() || line[0] == '#') return names;
    if (line[0] == '=' || line[0] == ',') {
      line.remove_prefix(1);
      continue;
    }
    const bool quoted = line.starts_with('"');
    const size_t end = quoted ? line.find('"', 1)
                              : std::min({line.find_first_of("=,"), line.find(" #"), line.size()});
    require(end != std::string_view::npos, "{}: a quote is not closed", place);
    const std::string_view name = line.substr(0, end);
    names.emplace_back(quoted ? name.substr(1) : name.substr(0, name.find_last_not_of(" \t") + 1));
    line.remove_prefix(quoted ? end + 1 : end);
  }
}

std::vector<NameRule> rules_in_lines(std::string_view text, const std::string& file) {
  std::vector<NameRule> rules;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    const std::string place = fmt::format("{}:{}", file, number);
    const std::vector<std::string> names = names_in(line, place);
    const bool heading = rules.empty() && names == std::vector<std::string>{"expected", "actual"};
    if (names.empty() || heading) continue;
    require(names.size() == 2, "{}: a line must be EXPECTED = ACTUAL, or two columns of CSV",
            place);
    rules.push_back(rule_of(names[0], names[1], place));
  }
  return rules;
}

/// It takes the parser's events, since an object would lose their order and any repeated name.
std::vector<NameRule> rules_in_json(std::string_view text, const std::string& file) {
  using Event = nlohmann::json::parse_event_t;
  std::vector<NameRule> rules;
  std::string key;
  const auto take = [&](int depth, Event event, const nlohmann::json& value) {
    if (depth == 0) return true;
    require(value.is_string(), "{}: the value of '{:.200}' must be a name", file, key);
    if (event == Event::key) key = value;
    if (event == Event::value) rules.push_back(rule_of(key, value, file));
    return true;
  };
  try {
    std::ignore = nlohmann::json::parse(text, take);
  } catch (const nlohmann::json::exception& error) {
    fail("{}: the map is not valid JSON: {}", file, error.what());
  }
  return rules;
}

}  // namespace

std::vector<NameRule> parse_name_map(std::string_view text, const std::string& file) {
  const bool json =
      text.substr(std::min(text.find_first_not_of(" \t\n"), text.size())).starts_with('{');
  std::vector<NameRule> rules = json ? rules_in_json(text, file) : rules_in_lines(text, file);
  require(!rules.empty(), "{}: the map holds no names", file);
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
