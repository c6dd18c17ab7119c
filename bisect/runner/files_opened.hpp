#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "engine/base/open_file.hpp"

namespace lockstep::bisect {

/// What a run took from its checkout.
struct FilesOpened {
  std::map<fs::path, size_t> inputs;      ///< The files it only read or ran, with a hash of each.
  std::set<std::string> unused_programs;  ///< The names of the executables that it never opened.
};

/// Sees which files in a tree are opened while it lives, by whatever language or loader.
class FilesOpenedWatch {
 public:
  explicit FilesOpenedWatch(fs::path tree);

  /// Nothing, if the system could not keep track of it all.
  std::optional<FilesOpened> finish() const;

 private:
  fs::path tree_;
  std::unique_ptr<File> events_;
  std::map<int, fs::path> folders_;
  std::vector<fs::path> programs_;
};

/// A program outside the checkout that `command` names, while the checkout's own went unused.
std::optional<fs::path> installed_namesake(const FilesOpened& files_opened,
                                           const std::string& command);

/// A warning, if `command` seems not to run what the two checkouts hold.
std::optional<std::string> same_program_warning(const FilesOpened& good, const FilesOpened& bad,
                                                const std::string& command);

}  // namespace lockstep::bisect
