#pragma once

#include <optional>

#include "harness/cli/command.hpp"

namespace lockstep::cli {

struct Invocation {
  std::string command;
  Action action;
  std::string json_file;
  std::string junit_file;
  bool reports_to_ci = false;
  std::optional<int> threads;
};

/// Nothing, if the arguments asked for help and got it. Throws InputError for bad usage.
std::optional<Invocation> parse(const std::vector<std::string>& arguments, Console& console);

}  // namespace lockstep::cli
