// Failures of other people's kernels that are understood, and so do not fail a run.
#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "engine/io/setting.hpp"
#include "harness/results/result.hpp"

namespace lockstep {

/// One finding on one output. docs/cases.md describes the keys.
struct KnownDeviation {
  std::string place;
  std::vector<std::string> ops;
  std::vector<std::string> kernels;
  std::vector<std::string> cases;  ///< Filters for the cases that show it.
  bool any_case = false;           ///< It also excuses other calls, such as fuzzed ones.
  // A finding must have all of these that are given.
  std::string output;
  std::optional<double> expected;
  std::optional<double> got;
  std::optional<double> ceiling;
  std::optional<double> absolute;
  std::string text;
  std::string reason;
  std::string seen_with;  ///< The library's version.
};

/// The [[deviation]] tables of a known.toml.
std::vector<KnownDeviation> load_known_deviations(const Setting& file);

/// Makes a result `known` if each of its findings is listed. Returns a warning for each deviation
/// whose own cases ran and now pass. Such a one is over, and excuses no other case.
std::vector<std::string> apply_known_deviations(const std::vector<KnownDeviation>& deviations,
                                                std::vector<Result>& results);

}  // namespace lockstep
