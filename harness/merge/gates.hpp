// Joins the shards of a gate.
#pragma once

#include "harness/gate/record.hpp"
#include "harness/merge/parts.hpp"

namespace lockstep::merge {

struct JoinedGate {
  gate::Record base;
  gate::Record head;
  gate::Comparisons comparisons;
  /// The device of each comparison.
  std::vector<std::string> devices;
};

/// Keeps what the shards have compared, and judges their seeds together.
JoinedGate join_gate(const Shards& run);

}  // namespace lockstep::merge
