#pragma once

#include <fcntl.h>

#include <cstdlib>
#include <map>

#include "bisect/git/git.hpp"
#include "engine/base/error.hpp"

namespace lockstep::bisect {

inline std::string contents(const fs::path& file) { return File(file, O_RDONLY).read(); }

/// A real git repository that lasts as long as one test, in a folder with room beside it.
class ScratchRepository {
 public:
  explicit ScratchRepository(const std::string& object_format = "sha1") {
    // The space is there to catch missing quotes.
    std::string name = fs::temp_directory_path() / "lockstep bisect-XXXXXX";
    root_ = fs::canonical(mkdtemp(name.data()));
    fs::create_directory(path());
    git({"init", "--quiet", "--initial-branch=main", "--object-format=" + object_format});
  }
  ScratchRepository(const ScratchRepository&) = delete;
  ScratchRepository& operator=(const ScratchRepository&) = delete;
  ~ScratchRepository() { fs::remove_all(root_); }

  fs::path path() const { return root_ / "repo"; }
  fs::path beside(const std::string& name) const { return root_ / name; }

  std::string git(const std::vector<std::string>& arguments) const {
    return Git{path(),
               {"-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c",
                "protocol.file.allow=always", "-c", "maintenance.auto=false"},
               {"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1"}}
        .run(arguments);
  }
  std::string head() const { return git({"rev-parse", "HEAD"}); }

  /// Writes the files, all executable, commits everything, and returns the hash.
  std::string commit(const std::map<std::string, std::string>& files = {}) {
    for (const auto& [name, text] : files) {
      File::create(path() / name).write(text + "\n");
      fs::permissions(path() / name, fs::perms::owner_all);
    }
    if (!files.empty()) git({"add", "--all"});
    git({"commit", "--quiet", "--allow-empty", "-m", fmt::format("Change {}", ++commits_)});
    return head();
  }
  /// Commits that change nothing.
  void pad(int count) {
    for (int i = 0; i < count; ++i) commit();
  }
  std::string merge(const std::string& branch) const {
    git({"merge", "--quiet", "--no-ff", "--no-edit", branch});
    return head();
  }

 private:
  fs::path root_;
  int commits_ = 0;
};

}  // namespace lockstep::bisect
