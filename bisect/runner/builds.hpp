#pragma once

#include "bisect/git/mirror.hpp"

namespace lockstep::bisect {

struct Build {
  fs::path tree;
  std::string problem;  ///< Empty if it is built.
  double seconds = 0;
  bool cached = false;
};

/// Makes the `given` folder, or else the one that the user's cache has for the project at `top`.
fs::path work_folder(const fs::path& top, const fs::path& given);

/// Built checkouts in a work folder, which it locks. They are kept by commit and `build_identity`.
class Builds {
 public:
  /// An empty `work` stands for a folder in the user's cache. There need be no command.
  /// `good` is the commit whose checkout the command may use.
  Builds(const Repository& repository, const fs::path& work, std::string command,
         const std::string& good = "", std::string launcher = "");

  const fs::path& folder() const { return folder_; }
  /// Holds a checkout for each commit, under its hash.
  const fs::path& checkouts() const { return checkouts_; }
  void discard() const { fs::remove_all(checkouts_); }

  /// `process` gives the command its environment, time limit and sign of life.
  Build of_commit(const std::string& hash, Process process) const;
  /// Of a copy of the user's files as they are now, committed or not.
  Build of_working_tree(Process process, Untracked untracked) const;

 private:
  std::string run_command(const fs::path& tree, Process process) const;

  const Repository& repository_;
  std::string command_;
  std::string launcher_;
  fs::path folder_;
  fs::path checkouts_;
  File lock_;
};

/// For the environment of every build and run.
inline std::string good_checkout_variable(const fs::path& tree) {
  return "LOCKSTEP_GOOD_CHECKOUT=" + tree.string();
}

/// The file of the same name as a checkout, with an ending.
inline fs::path beside(const fs::path& tree, const char* ending) {
  return fs::path(tree) += ending;
}

}  // namespace lockstep::bisect
