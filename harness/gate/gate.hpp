#pragma once

#include "harness/gate/program.hpp"

namespace lockstep::gate {

/// A revision: what is known of it, and the program that can tell more, unless it is only stored.
struct Side {
  Record record;
  std::optional<Program> program;
  Listing listing;

  const Program& runnable() const {
    if (!program) throw std::logic_error("a stored baseline cannot be run");
    return *program;
  }
};

struct Settings {
  Scope scope;
  double min_slowdown = 0.05;
  double min_accuracy_drop = 0.01;
  /// The least number. A doubt is settled with more.
  int seeds = 6;
  int most_rounds = 60;
  int threads = 1;
  /// Compare times although the host names differ, as those of identical CI runners do.
  bool any_host = false;
  std::function<void(const std::string& activity)> on_activity = [](const std::string&) {};

  bool wants(std::string_view section) const;
};

/// The chance that noise alone fails a report. Its noisy comparisons share it equally.
constexpr double false_alarm_rate = 0.01;

/// Measures all that a baseline holds. Returns the failures, which must not be accepted.
Comparisons measure(Side& head, const Settings& settings);

}  // namespace lockstep::gate
