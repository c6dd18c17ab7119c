#pragma once

#include "harness/check/check.hpp"

namespace lockstep {

/// Whether the network gives any call to a row that the backend has not borrowed.
bool uses_own_row(Backend& backend, const NetworkCase& test);

/// A failure for each thing that the run should have exercised and did not: a required backend,
/// and, in an unfiltered run of a complete catalog, an op without a case or a row that ran none.
std::vector<Result> coverage_gaps(const Catalog& catalog, const Selection& selection,
                                  const std::vector<Target>& targets, const CheckReport& report);

}  // namespace lockstep
