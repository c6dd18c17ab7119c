#pragma once

#include "bisect/runner/builds.hpp"
#include "harness/gate/gate.hpp"

namespace lockstep::gate {

/// Builds revisions of a repository side by side, away from the user's checkout, and each in the
/// same way. The programs last as long as this does.
class Revisions {
 public:
  /// `like` has the options, with paths as the user gave them. Without a `build`, a checkout of
  /// Lockstep gets its own, and any other repository none.
  Revisions(const fs::path& repository, const fs::path& work, const std::string& build,
            const Settings& settings, Program like);

  /// An empty revision stands for the working tree. Throws RunFailure if it does not build.
  Program program_of(const std::string& revision, std::string_view role,
                     bisect::Untracked untracked = bisect::Untracked::included) const;
  /// Otherwise both sides would time one program, such as a stale installed build, and always
  /// agree.
  void require_own_benchmarks(const Program& base, const Program& head) const;
  /// The commit of a revision, or a digest of the working tree's tracked files.
  std::string identity_of(const std::string& revision, std::string_view role) const;

  /// A path in the repository means each revision's own. Others are shared.
  std::string in_tree(const std::string& path, const fs::path& tree) const;

 private:
  bisect::Repository repository_;
  bool is_lockstep_;
  bisect::Builds builds_;
  const Settings& settings_;
  Program like_;
};

}  // namespace lockstep::gate
