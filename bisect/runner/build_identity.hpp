#pragma once

#include <string>

namespace lockstep::bisect {

/// What decides a build besides its commit: the command, the outside files that it names, the
/// compilers and their flags, and `good` if any of those uses the good end's checkout. Builds that
/// differ in it must not meet in one hunt, or the difference would be blamed on a commit.
std::string build_identity(const std::string& command, const std::string& good);

}  // namespace lockstep::bisect
