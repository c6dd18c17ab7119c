// Which layer and kernel differ between two revisions.
#pragma once

#include "harness/gate/program.hpp"

namespace lockstep::gate {

/// `step` says which training step, and how to run it.
Location locate_slowdown(const Program& before, const Program& after, const Timing& step);

/// The first call that `check` fails in the cases that match, by the goldens of `judge`.
std::optional<Location> locate_failure(const Program& program, const Program& judge,
                                       const std::string& filter, const std::string& backend);

/// The first call of the step whose outputs moved.
Location locate_new_values(const Program& before, const Program& after, const Timing& step);

/// The call that leaves the device idle.
Location locate_idleness(const Program& program, const std::string& network,
                         const std::string& backend, const std::string& data);

}  // namespace lockstep::gate
