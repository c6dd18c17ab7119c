#pragma once

#include "bisect/git/repository.hpp"

namespace lockstep::bisect {

/// Brings `tree` level with the files that git tracks or would add, apart from any in `work`.
/// Those that are the same already are left alone, so that a build there stays incremental.
void mirror_working_tree(const Repository& repository, const fs::path& tree, const fs::path& work);

}  // namespace lockstep::bisect
