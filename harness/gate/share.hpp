// One shard's part of a gate.
#pragma once

#include "harness/gate/gate.hpp"

namespace lockstep::gate {

/// The kind of the comparison that keeps a shard from passing while its seeds are not judged.
constexpr const char* awaiting_merge = "shard";

/// Every shard goes through the same pieces of work in the same order, and takes every Nth.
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

/// Measures what is missing of each side, and compares them. One of several shards leaves its
/// seeds unjudged.
Comparisons compare(Side& base, Side& head, const Settings& settings, Share& share);

/// Leaves the share's curves in both records. Returns why it could not, if so.
Comparisons train_share(Side& base, Side& head, const std::string& name, const Settings& settings,
                        Share& share);

}  // namespace lockstep::gate
