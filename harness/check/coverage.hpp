#pragma once

#include "harness/check/check.hpp"

namespace lockstep {

/// A failure for each thing that the run should have exercised and did not: a required backend,
/// and, in an unfiltered run of a complete catalog, an op without a case or a row that ran none.
std::vector<Result> coverage_gaps(const Catalog& catalog, const Selection& selection,
                                  const std::vector<Target>& targets, const CheckReport& report);

}  // namespace lockstep
