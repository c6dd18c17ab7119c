#pragma once

#include "harness/gate/runs/request.hpp"

namespace lockstep::gate {

/// Changes with all that a kill and a new start should not mix: what git tracks in the user's
/// folder, and any other code or settings there. Outputs and logs do not count.
std::string state_of_code(const std::filesystem::path& folder, const std::filesystem::path& work,
                          const RunRequest& request);

}  // namespace lockstep::gate
