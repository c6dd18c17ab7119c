#pragma once

#include "bisect/git/repository.hpp"

namespace lockstep::bisect {

/// Makes `tree` a checkout of the commit and its submodules. It is a repository of its own that
/// borrows the objects, so nothing that is done in it shows in the user's.
///
/// Returns why a submodule could not be had, if one could not. Throws InputError for other
/// failures.
std::optional<std::string> check_out(const Repository& repository, const std::string& commit,
                                     const fs::path& tree);

/// Makes `tree` such a repository at the user's HEAD, and leaves its files as they are.
void lend_history(const Repository& repository, const fs::path& tree);

}  // namespace lockstep::bisect
