#pragma once

#include "bisect/stats/evidence.hpp"

namespace lockstep::bisect {

/// For each split, the log Bayes factor for "values pass some threshold more often after it",
/// averaged over all thresholds. It uses only their order, so it suits failures, a second mode, and
/// noise that differs between the two sides.
std::vector<double> weigh_rates(std::vector<Sample> samples, const std::vector<Split>& splits);

}  // namespace lockstep::bisect
