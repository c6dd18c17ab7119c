#pragma once

#include <nlohmann/json.hpp>

#include "harness/cli/command.hpp"
#include "harness/compare/error_map.hpp"

namespace lockstep::cli {

/// Gives the entry its `map`, if there is one.
inline void add_error_map(Json& entry, const ErrorMap& map) {
  for (const auto& [axes, cell, rows] : map.views) {
    if (rows.empty()) continue;
    entry["map"]["shape"] = map.shape;
    entry["map"]["views"].push_back({{"axes", axes}, {"cell", cell}, {"rows", rows}});
  }
}

}  // namespace lockstep::cli
