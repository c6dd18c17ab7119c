#pragma once

#include <optional>

#include "engine/base/process.hpp"

namespace lockstep::bisect {

/// Runs git in a folder. The output comes without its last newline.
struct Git {
  fs::path folder;
  std::vector<std::string> options;  ///< Those that come before the subcommand.
  std::vector<std::string> environment;
  std::optional<double> time_limit;

  /// Throws InputError, with git's own complaint.
  std::string run(const std::vector<std::string>& arguments) const;
  /// Nothing, if it fails.
  std::optional<std::string> attempt(const std::vector<std::string>& arguments) const;
  /// The absolute form of a path that `git rev-parse` prints.
  fs::path path(std::vector<std::string> arguments) const;
};

}  // namespace lockstep::bisect
