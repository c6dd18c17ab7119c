// Joins the shards of a gate.
#pragma once

#include "harness/gate/document.hpp"
#include "harness/merge/parts.hpp"

namespace lockstep::merge {

/// Keeps what the shards have compared, and judges their seeds together. Each comparison gets its
/// device.
gate::Report join_gate(const Shards& run);

}  // namespace lockstep::merge
