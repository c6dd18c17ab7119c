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
  std::vector<std::string> ids;    ///< Or their whole ids.
  std::string layer;
  bool any_case = false;  ///< It also excuses other calls, such as fuzzed ones.
  // A finding must have all of these that are given.
  std::string output;
  std::string when;
  std::optional<Rule> rule;
  std::string places;
  std::optional<double> expected;
  std::optional<double> got;
  std::optional<double> ceiling;
  std::optional<double> absolute;
  std::optional<double> error;
  std::string text;
  std::string message;
  std::string reason;
  std::string seen_with;  ///< The library's version.
};

/// Only the writer reads entries that the user has yet to explain.
enum class Reasons : uint8_t { required, optional };

/// The [[deviation]] tables of a known.toml.
std::vector<KnownDeviation> load_known_deviations(const Setting& file,
                                                  Reasons reasons = Reasons::required);

/// Whether it describes this finding, and the result is one of its own cases.
bool covers(const KnownDeviation& known, const Result& result, const Finding& finding);

/// Makes a result `known` if each of its findings is listed. Returns a warning for each deviation
/// whose own cases ran and now pass. Such a one is over, and excuses no other case.
std::vector<std::string> apply_known_deviations(const std::vector<KnownDeviation>& deviations,
                                                std::vector<Result>& results);

}  // namespace lockstep
