#include "bisect/metrics/json_path.hpp"

#include <charconv>

#include "engine/base/error.hpp"
#include "engine/base/text.hpp"

namespace lockstep::bisect {
namespace {

constexpr std::array<std::string_view, 7> not_finite_words{"NaN",  "Infinity", "-Infinity", "nan",
                                                           "-nan", "inf",      "-inf"};

std::string with_words_quoted(std::string_view text) {
  std::string quoted;
  quoted.reserve(text.size());
  bool in_string = false;
  while (!text.empty()) {
    if (!in_string && std::string_view("NIni-").find(text[0]) != std::string_view::npos) {
      const auto* word = std::ranges::find_if(
          not_finite_words, [&](std::string_view each) { return text.starts_with(each); });
      if (word != not_finite_words.end()) {
        quoted.append("\"").append(*word).append("\"");
        text.remove_prefix(word->size());
        continue;
      }
    }
    if (text[0] == '"') in_string = !in_string;
    const size_t size = text[0] == '\\' && text.size() > 1 ? 2 : 1;
    quoted.append(text.substr(0, size));
    text.remove_prefix(size);
  }
  return quoted;
}

/// To write out an array or an object could overflow the stack.
std::string described(const nlohmann::json& value) {
  if (value.is_structured()) return value.is_array() ? "an array" : "an object";
  return fmt::format("{:.60}", value.dump());
}

}  // namespace

nlohmann::json parse_logged_json(std::string_view text, const std::string& name) {
  try {
    return nlohmann::json::parse(with_words_quoted(text));
  } catch (const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    fail("{}: {:.200}", name, message.substr(message.find(' ') + 1));
  }
}

JsonPath::JsonPath(const std::string& text) {
  if (!text.starts_with('/')) {
    tokens_ = split(text, "/");
    return;
  }
  try {
    for (nlohmann::json::json_pointer rest(text); !rest.empty(); rest.pop_back()) {
      tokens_.insert(tokens_.begin(), rest.back());
    }
  } catch (const nlohmann::json::exception&) {
    fail("'{}' is not a JSON pointer, such as /epochs/0/loss", text);
  }
}

void JsonPath::collect(const nlohmann::json& document, Series& series) {
  walk(document, tokens_, series);
}

void JsonPath::collect_record(const nlohmann::json& record, Series& series) {
  around_ = {&record};
  walk(record, tokens_, series);
  around_.clear();
}

void JsonPath::walk(const nlohmann::json& node, Tokens rest, Series& series) {
  static const std::array<std::string, 1> each{"*"};
  if (rest.empty()) {
    if (node.is_array() && around_.empty()) return walk(node, each, series);
    return add(node, series);
  }
  if (node.is_object()) return walk_object(node, rest, series);
  if (!node.is_array() || node.empty()) return miss(node, rest);
  const std::string_view token = rest[0];
  if (token == "*") {
    for (const nlohmann::json& element : node) {
      around_.push_back(&element);
      walk(element, rest.subspan(1), series);
      around_.pop_back();
    }
    return;
  }
  size_t index = 0;
  const auto [stop, error] = std::from_chars(token.begin(), token.end(), index);
  if (error != std::errc() || stop != token.end() || index >= node.size()) return miss(node, rest);
  walk(node[index], rest.subspan(1), series);
}

void JsonPath::walk_object(const nlohmann::json& object, Tokens rest, Series& series) {
  const bool in_record = !around_.empty();
  std::string key = rest[0];
  for (size_t used = 1;; key += "/" + rest[used++]) {
    const auto found = object.find(key);
    // A flat `train/loss` may stand beside a number called `train`.
    if (found != object.end() && (used == rest.size() || found->is_structured())) {
      if (in_record) around_.push_back(&object);
      walk(*found, rest.subspan(used), series);
      if (in_record) around_.pop_back();
      return;
    }
    if (used == rest.size()) return miss(object, rest);
  }
}

void JsonPath::add(const nlohmann::json& value, Series& series) const {
  if (value.is_number()) {
    series.add(value.get<double>());
  } else if (value.is_boolean()) {
    series.add(value.get<bool>() ? 1 : 0);
  } else if (value.is_null()) {
    series.add_not_finite("null");
  } else if (value.is_string() &&
             std::ranges::count(not_finite_words, value.get<std::string>()) > 0) {
    series.add_not_finite(value.get<std::string>());
  } else {
    fail("{} {} {}, which is not a number", series.name(), around_.empty() ? "is" : "holds",
         described(value));
  }
  for (size_t i = around_.size(); i-- > 0;) {
    for (const char* key : step_keys) {
      const auto step = around_[i]->find(key);
      if (step != around_[i]->end() && step->is_number()) series.mark(key, step->get<double>());
    }
  }
}

void JsonPath::miss(const nlohmann::json& node, Tokens rest) {
  if (rest.size() > tokens_left_) return;
  if (rest.size() < tokens_left_) keys_.clear();
  tokens_left_ = rest.size();
  if (node.is_object()) {
    for (const auto& item : node.items()) keys_.insert(item.key());
    dead_end_.clear();
  } else if (node.is_array()) {
    dead_end_ = node.empty() ? "the array is empty"
                             : fmt::format(
                                   "there is no '{}' in an array of {}; give a position "
                                   "from 0, or * for all",
                                   rest[0], node.size());
  } else {
    dead_end_ = fmt::format("there is no '{}' in {}", rest[0], described(node));
  }
}

std::string JsonPath::why_missing() const {
  if (tokens_left_ == std::string::npos) return "the run wrote no record to it";
  if (!dead_end_.empty() && (keys_.empty() || tokens_.empty())) return dead_end_;
  const std::vector<std::string> keys(keys_.begin(), keys_.end());
  const std::vector<std::string> rest(tokens_.end() - ptrdiff_t(tokens_left_), tokens_.end());
  const bool is_flat = keys_.contains(rest[0]) || std::ranges::any_of(keys, [](const auto& key) {
                         return key.find('/') != std::string::npos;
                       });
  return not_among("key", is_flat ? join(rest, "/") : rest[0], keys);
}

}  // namespace lockstep::bisect
