// What the commands that run kernels in workers share: check, fuzz and replay.
#pragma once

#include "harness/check/check.hpp"
#include "harness/cli/catalog_options.hpp"

namespace lockstep::cli {

struct WorkerOptions {
  std::optional<int> jobs;
  std::optional<double> stall;

  void declare(Options& options);
  WorkerPoolOptions pool() const;
  /// Those that a rerun needs.
  std::string flags() const;
};

/// From "I/N".
Shard parse_shard(const std::string& text);

constexpr const char* failures_folder = "lockstep-failures";

/// Saves the call of each failure that has one, and adds the command that replays it to its
/// details.
void save_calls(std::vector<Result>& results, const std::string& folder,
                const PluginOptions& plugins, Console& console);

/// Notes which backends the user asked for, and puts the default in place of none.
void name_backends(std::vector<std::string>& backends, Selection& selection);

/// Lists, prints and writes the report.
void present(const CheckReport& report, const WorkerPool& pool, Console& console, Json& document,
             Checklist& list);

}  // namespace lockstep::cli
