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
  std::set<std::string> unused_modules;   ///< Likewise of Python's modules and packages.
  std::string scripts;                    ///< The text of the small inputs.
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
  std::set<std::string> modules_;
};

/// A program outside the checkout that `command` names, while the checkout's own went unused.
std::optional<fs::path> installed_namesake(const FilesOpened& files_opened,
                                           const std::string& command);

/// Why `command` cannot have measured what the two checkouts hold, if that is so.
std::optional<std::string> wrong_program(const FilesOpened& good, const FilesOpened& bad,
                                         const std::string& command);

}  // namespace lockstep::bisect
