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
  bool times_itself() const { return program && program->bench_command.empty(); }
};

struct Settings {
  Scope scope;
  /// The part of it that the user named. Each section and backend here must give something.
  Scope named;
  bool plugged = false;  ///< So must a plug-in.
  double min_slowdown = 0.05;
  double min_accuracy_drop = 0.01;
  int seeds = least_seeds;
  std::optional<int> named_seeds;
  int most_rounds = 60;
  int threads = 1;
  /// Compare times although the host names differ, as those of identical CI runners do.
  bool any_host = false;
  std::function<void(const std::string& activity)> on_activity = [](const std::string&) {};
  std::function<void(const std::string& warning)> on_warning;

  bool wants(std::string_view section) const;
};

/// The kind of the comparison that keeps a shard from passing while its seeds are not judged.
constexpr const char* awaiting_merge = "shard";

/// One shard's part of a gate. Every shard goes through the same pieces of work in the same order,
/// and takes every Nth.
struct Share {
  struct Seeds {
    std::vector<int> own;  ///< Those of the curves in the two records.
    int of = 0;
    int64_t epochs = 0;
  };

  int64_t index = 1;
  int64_t count = 1;
  int64_t dealt = 0;
  /// The pieces' names, which must be the same in every shard.
  std::string plan;
  /// The chance of a false alarm that each noisy comparison of the whole gate has.
  double alarm = 0;
  std::map<std::string, Seeds> trainings;

  bool takes(const std::string& piece) {
    plan += piece + '\n';
    return dealt++ % count == index - 1;
  }
};

struct Report {
  Record base;
  Record head;
  Comparisons comparisons;
};

/// Measures what is missing of each side, and compares them. One of several shards leaves its
/// seeds unjudged.
Report compare(Side& base, Side& head, const Settings& settings, Share& share);

/// Measures all that a baseline holds. Returns the reasons not to accept it in place of `old`.
Comparisons measure(Side& head, const Record& old, const Settings& settings);

}  // namespace lockstep::gate
