#pragma once

#include <filesystem>
#include <functional>

#include "harness/gate/runs/goal.hpp"

namespace lockstep::gate {

/// A gate on the user's own command.
struct RunRequest {
  std::string command;
  Goals goals;
  std::string dump;    ///< What the command writes, relative to where it runs.
  std::string golden;  ///< The dump must agree with this.

  /// Either revisions, which are built and run in checkouts of their own,
  std::string base;
  std::string head;  ///< Empty for the working tree.
  std::string repository = ".";
  std::string build;
  /// or stored runs, against which the command runs in the current folder.
  std::string baseline;
  bool any_host = false;

  std::filesystem::path work;
  std::optional<int> seeds;
  std::optional<int> timeout;
  bool deterministic = false;
  bool fresh = false;

  std::function<void(const std::string&)> on_activity = [](const std::string&) {};
  std::function<void(const std::string&)> on_note = [](const std::string&) {};

  std::vector<std::string> metrics() const {
    std::vector<std::string> names;
    for (const Goal& goal : goals) names.push_back(goal.metric);
    return names;
  }
};

}  // namespace lockstep::gate
