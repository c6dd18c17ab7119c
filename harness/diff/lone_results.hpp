// With --common, the two sides' results are not waived merely because their names differ.
#pragma once

#include "harness/diff/matching.hpp"

namespace lockstep {

/// Pairs each side's results that have no partner with the other side's likeliest spare tensor,
/// and marks those pairs as `tentative`.
void pair_lone_results(Matching& matching, const Dump& expected, const Dump& actual);

}  // namespace lockstep
