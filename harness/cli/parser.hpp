#pragma once

#include <optional>

#include "harness/cli/command.hpp"

namespace lockstep::cli {

struct Invocation {
  std::string command;
  Action action;
  std::string json_file;
  std::string junit_file;
  bool annotates = false;
  FileKind (*own_result)() = result_file;
  std::vector<std::filesystem::path> inputs;
  /// If there is one, the two files are set only where an earlier result would pass for this run's.
  std::string usage_error;
  std::optional<int> threads;
};

/// Nothing, if the arguments asked for help and got it.
std::optional<Invocation> parse(const std::vector<std::string>& arguments, Console& console);

}  // namespace lockstep::cli
