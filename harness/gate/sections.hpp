// The three parts of a gate. Each measures what its sides lack.
#pragma once

#include "harness/gate/gate.hpp"

namespace lockstep::gate {

/// Runs `check` on a side that has a program, and takes the digests of its goldens.
void run_checks(Side& side, const Settings& settings);
/// One comparison for each failing row or layer, and one for cases that could not be checked.
Comparisons failed_checks(const Checks& checks);
/// Failures, error drift, lost coverage, changed placement and rewritten goldens.
Comparisons compare_checks(const Side& base, const Side& head, const Settings& settings);
/// Whether each call runs on the row that it did.
Comparison compare_placement(const std::string& name, const std::vector<CallProfile>& before,
                             const std::vector<CallProfile>& after);

/// Trains with further seeds until there are `seeds` curves.
void add_curves(Side& side, const std::string& name, int seeds, const Settings& settings);
/// How many of the first seeds stopped being finite.
int diverged(const Training& training, int seeds);
/// How many seeds settle a doubt.
int most_seeds(const Settings& settings);
Comparisons compare_curves(Side& base, Side& head, const std::string& name,
                           const Settings& settings, double alarm);
constexpr int comparisons_per_training = 3;

/// Adds one time to each of these, with one run of the side's program.
void add_times(Side& side, const std::vector<std::string>& names, const Settings& settings);
/// The names must be ones that a single run gives.
Comparisons compare_times(Side& base, Side& head, const std::vector<std::string>& names,
                          const Settings& settings, double alarm);
/// How the machines differ, or "" if their times are comparable.
std::string machine_difference(const Machine& base, const Machine& head, bool any_host);

}  // namespace lockstep::gate
