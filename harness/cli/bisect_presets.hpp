#pragma once

#include "bisect/bisect.hpp"
#include "harness/cli/command.hpp"
#include "harness/gate/locate.hpp"

namespace lockstep::cli {

/// The hunts in Lockstep's own repository that need no commands.
struct BisectPreset {
  std::string case_filter;
  std::string accuracy;
  std::string speed;
  std::string busy;
  std::string backend;
  std::string data;

  void declare(Options& options);
  bool chosen() const;
  /// Fills in the commands and the metric.
  void complete(bisect::Request& request);
  /// The first layer and kernel that the culprit changed.
  gate::Location locate(const bisect::Report& report, int culprit) const;
};

}  // namespace lockstep::cli
