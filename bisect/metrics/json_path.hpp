#pragma once

#include <nlohmann/json.hpp>
#include <set>
#include <span>

#include "bisect/metrics/series.hpp"

namespace lockstep::bisect {

/// JSON as Python writes it: a bare NaN or Infinity becomes a string. Throws InputError, which
/// starts with `name`.
nlohmann::json parse_logged_json(std::string_view text, const std::string& name);

/// A JSON pointer in which `*` walks an array, and a slash in a key need not be escaped.
class JsonPath {
 public:
  /// Without a leading slash it is a plain key. Throws InputError.
  explicit JsonPath(const std::string& text);

  /// Adds what it leads to. An array at its end is a curve. Throws InputError for what is no
  /// number.
  void collect(const nlohmann::json& document, Series& series);
  /// The same for one record of a log, which may lack it.
  void collect_record(const nlohmann::json& record, Series& series);
  /// Why nothing has been collected.
  std::string why_missing() const;

 private:
  using Tokens = std::span<const std::string>;

  void walk(const nlohmann::json& node, Tokens rest, Series& series);
  void walk_object(const nlohmann::json& object, Tokens rest, Series& series);
  void add(const nlohmann::json& value, Series& series) const;
  void miss(const nlohmann::json& node, Tokens rest);

  std::vector<std::string> tokens_;
  /// The objects around the value, from its record inwards. Empty outside any record.
  std::vector<const nlohmann::json*> around_;
  /// Where the walks that got furthest stopped, and the keys that were there.
  size_t tokens_left_ = std::string::npos;
  std::set<std::string> keys_;
  std::string dead_end_;
};

}  // namespace lockstep::bisect
