// How the harness reads and writes JSON.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>

#include "engine/base/error.hpp"
#include "harness/compare/error_map.hpp"

namespace lockstep {

using Json = nlohmann::ordered_json;

/// Bytes that are not UTF-8, as in some files' names, are replaced. -1 gives a single line.
std::string text_of(const Json& document, int indent = 1);

/// JSON has no NaN or infinity, so those are written as text.
Json json_number(double value);
/// The reverse. The null that a library writes for either is infinite.
double number_in(const Json& value);

/// Gives the entry its `map`, if there is one.
void add_error_map(Json& entry, const ErrorMap& map);

/// The library's message, without its error code.
std::string reason_of(const Json::exception& error);

/// The file's top level, with its lists and objects left empty. Null if it is not a JSON object.
Json top_level_of(const std::filesystem::path& file);

/// Throws InputError, naming the file, unless it is JSON in UTF-8.
Json read_json(const std::filesystem::path& file);

/// Runs `read`, and reports a missing or mistyped key as "FILE: COMPLAINT: the library's reason".
template <class Read>
auto reading_json(const std::string& file, std::string_view complaint, Read read) {
  try {
    return read();
  } catch (const Json::exception& error) {
    fail("{}: {}: {}", file, complaint, reason_of(error));
  }
}

}  // namespace lockstep
