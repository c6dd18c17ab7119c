#pragma once

#include <vector>

#include "harness/cases/catalog.hpp"
#include "harness/results/result.hpp"
#include "harness/run/targets.hpp"

namespace lockstep {

/// Trains the case on each available backend, saves it to a file, and loads that on each backend.
/// The values must arrive and the sample batch must agree. Where the two backends are one, a
/// further step must also give the bits of a run that was never interrupted.
std::vector<Result> check_checkpoints(const NetworkCase& test, const std::vector<Target>& targets);

}  // namespace lockstep
