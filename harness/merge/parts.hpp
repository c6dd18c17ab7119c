// Reads the documents of shards, and sorts them into complete runs.
#pragma once

#include <string>
#include <vector>

#include "harness/results/json.hpp"

namespace lockstep::merge {

/// One file. A run that was not sharded is part 1 of 1.
struct Part {
  std::string file;
  Json document;
  int64_t index = 1;
  int64_t count = 1;
  /// What each backend that ran says of its device and libraries.
  nlohmann::json hardware;
  std::string device;  ///< A label for that, which no other hardware in the merge has.
};

/// Every shard of one run, in order.
using Shards = std::vector<Part>;

/// One run for each device, or a single one with `any_device`. Throws InputError, naming the file,
/// for a shard that is missing, repeated, unfinished or of another run.
std::vector<Shards> read_runs(const std::vector<std::string>& files, bool any_device);

}  // namespace lockstep::merge
