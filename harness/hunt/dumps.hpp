// What a hunt does with the user's dumps.
#pragma once

#include "bisect/bisect.hpp"
#include "harness/gate/program.hpp"

namespace lockstep::hunt {

/// A run fails if its dump diverges from the golden.
bisect::Question agreement_with(const std::string& golden);

/// The first tensor in which the culprit's dump diverges from its parent's, or from the `golden` if
/// there is one.
gate::Location locate_tensor(const bisect::Request& request, const bisect::Report& report,
                             int culprit, const std::string& golden);

}  // namespace lockstep::hunt
