// The result of check, fuzz and replay, in memory and as JSON.
#pragma once

#include <map>

#include "harness/results/checklist.hpp"
#include "harness/results/json.hpp"
#include "harness/results/result.hpp"

namespace lockstep {

/// A search keeps its failures as results, and only counts the rest.
struct FuzzTotals {
  struct Tally {
    int64_t calls = 0;   ///< Those that a kernel accepted.
    int64_t checks = 0;  ///< One for each such kernel.
    int64_t known = 0;
    double used = 0;
  };

  uint32_t seed = 0;
  int64_t calls = 0;
  std::map<std::string, int64_t> ops;
  std::map<std::string, Tally> backends;
  std::vector<std::string> named_ops;

  void add(const FuzzTotals& more);
};

struct CheckReport {
  int64_t cases = 0;  ///< How many were selected.
  std::vector<Result> results;
  /// Goldens that are missing, stale or damaged. Their cases did not run.
  std::vector<std::string> errors;
  std::vector<std::string> warnings;
  /// What was asked about and has no result: absent backends, idle kernels, stray goldens.
  std::vector<Item> unchecked;
  /// Of a shard: what it gave no work to. Each counts only if the other shards did not either.
  std::vector<Item> idle;
  std::vector<Result> idle_kernels;
  std::optional<FuzzTotals> fuzzed;

  int64_t count(Status status) const;
  int64_t failures() const;
};

/// The results, and all else that the run's verdict depends on.
void list_items(const CheckReport& report, Checklist& list);

/// Adds its keys to a document. Those of `unchecked` come with the verdict.
void write_report(const CheckReport& report, Json& document);
/// Throws the library's exception if a key is missing or mistyped.
CheckReport read_report(const Json& document);

}  // namespace lockstep
