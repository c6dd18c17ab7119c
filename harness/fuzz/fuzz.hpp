#pragma once

#include "harness/check/check.hpp"
#include "harness/run/saved_call.hpp"

namespace lockstep {

/// The work of a pool that is given to `fuzz` or `replay`.
std::vector<Result> check_sent_call(const std::vector<Target>& targets, Packet& request);

/// Runs the call on each of the op's rows, or only on the one with the path `kernel`.
JobOutcome replay(WorkerPool& pool, const SavedCall& saved, const std::string& kernel);

struct FuzzPlan {
  std::vector<std::string> ops;  ///< All, if empty.
  std::vector<DType> types;      ///< All, if empty.
  std::string kernel;            ///< All, if empty.
  uint32_t seed = 0;
  /// It stops at whichever comes first. The shards of a run share `calls` among them.
  std::optional<double> seconds;
  std::optional<int64_t> calls;
  Shard shard;
  int64_t max_elements = 0;  ///< In all of a call's tensors together.
};

/// The first failure of one row.
struct FuzzFailure {
  Result result;  ///< Of the shrunken call, which it holds.
  Call drawn;
  bool recurs = true;
};

struct FuzzReport {
  struct Tally {
    int64_t calls = 0;   ///< Those that a row accepted.
    int64_t checks = 0;  ///< One for each such row.
    int64_t known = 0;
    double used = 0;
  };
  int64_t calls = 0;
  std::map<std::string, Tally> backends;
  std::map<std::string, int64_t> calls_of_op;
  std::vector<FuzzFailure> failures;
};

/// Draws calls by varying the catalog's cases. Call number N depends only on the seed, the cases,
/// the ops that can run, and the plan's types and size.
FuzzReport fuzz(const Catalog& catalog, const FuzzPlan& plan, WorkerPool& pool,
                const Progress& progress);

}  // namespace lockstep
