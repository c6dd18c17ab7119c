// From a commit to the layer, by the dumps of its two sides.
#pragma once

#include "bisect/runner/subject.hpp"
#include "harness/diff/golden.hpp"
#include "harness/gate/program.hpp"

namespace lockstep::gate {

/// Throws RunFailure if it cannot be had.
using MakeDump = std::function<fs::path()>;

/// Throws RunFailure if the run left none.
fs::path dump_of(const bisect::Observation& run);

/// A dump that is missing or cannot be read gives no verdict.
DumpVerdict judge_dump(const MakeDump& expected, const MakeDump& actual);

/// The first tensor that diverges, and why. A second run of the expected side, if there can be one,
/// keeps a tensor that is new with every run from being blamed.
Location locate_in_dumps(const MakeDump& expected, const MakeDump& actual,
                         const MakeDump& expected_again = {});

}  // namespace lockstep::gate
