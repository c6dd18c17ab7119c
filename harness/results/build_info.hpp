#pragma once

#include <string_view>

namespace lockstep {

/// The full hash, with "-dirty" if the tree had changes, or "unknown" outside a git checkout.
std::string_view build_commit();
std::string_view build_version();

}  // namespace lockstep
