#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lockstep::gate {

/// A metric, which way it should go, and the least change that fails.
struct Goal {
  /// Only a measure of quality is expected to depend on the seed.
  enum class Kind : uint8_t { quality, time, other };

  std::string metric;
  bool maximize = false;
  Kind kind = Kind::quality;
  double minimum = 0.01;
  bool is_share = true;    ///< Of the base's level.
  bool is_strict = false;  ///< The user chose it.

  /// The factor that makes higher worse.
  double sign() const { return maximize ? -1 : 1; }
};

using Goals = std::vector<Goal>;

/// Whether a word of its key, column, tag or pattern says so, as `loss` does.
bool is_named_as_quality(const std::string& metric);

struct GoalOptions {
  std::vector<std::string> maximize;
  std::vector<std::string> minimize;
  /// Each is [NAME=]SIZE or [NAME=]SIZE%, where NAME is any part of a metric.
  std::vector<std::string> min_changes;
  std::optional<double> min_slowdown;
  std::optional<double> min_accuracy_drop;
};

/// Throws InputError for a metric that is given twice, and for a minimum that applies to none.
Goals goals_of(const GoalOptions& options);

}  // namespace lockstep::gate
