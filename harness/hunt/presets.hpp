#pragma once

#include "bisect/bisect.hpp"
#include "harness/gate/locate.hpp"

namespace lockstep::hunt {

/// The hunts in Lockstep's own repository that need no commands.
struct Preset {
  std::string case_filter;
  std::string accuracy;
  std::string speed;
  std::string busy;
  std::string backend;
  std::string data;
  bool runs_elsewhere = false;  ///< Through a launcher.

  bool chosen() const;
  /// Fills in the commands and the metric.
  void complete(bisect::Request& request);
  /// The first layer and kernel that the culprit changed.
  gate::Location locate(const bisect::Report& report, int culprit) const;
};

/// Runs the checkout's Lockstep. Exit 2, which includes an internal error, or 3 means that this
/// commit cannot answer, and not that it is bad.
std::string run_or_skip(const std::string& arguments);

}  // namespace lockstep::hunt
