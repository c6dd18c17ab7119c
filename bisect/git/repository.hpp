#pragma once

#include "bisect/git/git.hpp"
#include "bisect/search/history.hpp"

namespace lockstep::bisect {

struct Commit {
  std::string hash;
  /// These two are known for suspects only.
  std::string author;
  std::string subject;

  std::string short_hash() const { return hash.substr(0, 10); }
};

/// The suspects, their parents, and the good end.
struct Range {
  History history;
  std::vector<Commit> commits;
  int good = 0;
  int bad = 0;

  int suspects() const { return bad - good; }
};

/// The user's repository, which is only ever read. Failures throw InputError.
class Repository {
 public:
  /// The folder may be anywhere in a checkout, or a bare repository.
  explicit Repository(const fs::path& folder);

  const fs::path& git_folder() const { return git_folder_; }
  /// The top of the checkout, or the git folder if there is none.
  const fs::path& top() const { return top_; }

  /// The suspects are the ancestors of `bad` that `good` lacks.
  Range range(const std::string& good, const std::string& bad, bool first_parent) const;
  /// The later suspects that change a file which `commit` changed. Those of the files that seldom
  /// change come first.
  std::vector<int> changing_same_files(const Range& range, int commit) const;
  /// The commit's hash. `role` names the revision in a message.
  std::string resolve(const std::string& revision, std::string_view role) const;

 private:
  Git git_;
  fs::path git_folder_;
  fs::path top_;
};

}  // namespace lockstep::bisect
