// Failures of other people's kernels that are understood, and so are reported without failing a
// run.
#pragma once

#include <limits>
#include <string>
#include <vector>

#include "engine/io/setting.hpp"
#include "harness/results/result.hpp"

namespace lockstep {

struct KnownDeviation {
  std::string place;
  std::vector<std::string> ops;
  std::vector<std::string> kernels;
  std::vector<std::string> cases;  ///< Filters for the cases that show it.
  bool any_case = false;           ///< It also excuses other calls, such as fuzzed ones.
  /// The failure must say this, and stay within `ceiling` times the tolerance. Any other still
  /// fails.
  std::string finding;
  double ceiling = std::numeric_limits<double>::infinity();
  std::string reason;
  std::string seen_with;  ///< The library's version.
};

/// The [[deviation]] tables of a known.toml.
std::vector<KnownDeviation> load_known_deviations(const Setting& file);

/// Turns the listed failures into `known` results. Returns a warning for each deviation whose cases
/// ran and now pass.
std::vector<std::string> apply_known_deviations(const std::vector<KnownDeviation>& deviations,
                                                std::vector<Result>& results);

}  // namespace lockstep
