#include "harness/results/json.hpp"

#include <cmath>
#include <fstream>

#include "engine/base/file.hpp"

namespace lockstep {

std::string text_of(const Json& document, int indent) {
  return document.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json json_number(double value) {
  return std::isfinite(value) ? Json(value) : Json(fmt::format("{}", value));
}

double number_in(const Json& value) {
  if (value.is_string()) return std::strtod(value.get<std::string>().c_str(), nullptr);
  return value.is_null() ? HUGE_VAL : value.get<double>();
}

void add_error_map(Json& entry, const ErrorMap& map) {
  for (const auto& [axes, cell, rows] : map.views) {
    if (rows.empty()) continue;
    entry["map"]["shape"] = map.shape;
    entry["map"]["views"].push_back({{"axes", axes}, {"cell", cell}, {"rows", rows}});
  }
}

std::string reason_of(const Json::exception& error) {
  const std::string_view message = error.what();
  return std::string(message.substr(message.find(' ') + 1));
}

Json top_level_of(const std::filesystem::path& file) {
  const auto shallow = [](int depth, Json::parse_event_t, const Json&) { return depth <= 1; };
  const Json top = Json::parse(std::ifstream(file), shallow, false);
  return top.is_object() ? top : Json();
}

Json read_json(const std::filesystem::path& file) {
  return reading_json(file, "it is not JSON in UTF-8",
                      [&] { return Json::parse(read_file(file)); });
}

}  // namespace lockstep
