#pragma once

#include <set>

#include "bisect/git/repository.hpp"

namespace lockstep::bisect {

enum class Untracked : uint8_t { included, left_out };

/// The files that git tracks or would add, as they are now, apart from any in the work folder.
class WorkingFiles {
 public:
  WorkingFiles(const Repository& repository, const fs::path& work, Untracked untracked);

  /// Of their names and contents in `tree`, which is the user's own or a copy.
  std::string digest_in(const fs::path& tree) const;
  void copy_to(const fs::path& tree) const;

 private:
  fs::path top_;
  std::set<std::string> names_;
};

}  // namespace lockstep::bisect
