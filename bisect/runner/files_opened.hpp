#pragma once

#include <optional>

#include "bisect/runner/folder_watch.hpp"

namespace lockstep::bisect {

/// What a run took from its checkout. The files' paths are relative.
struct FilesOpened {
  fs::path tree;
  std::map<fs::path, size_t> inputs;        ///< The files it only read or ran, with a hash of each.
  std::set<std::string> unused_programs;    ///< The names of the executables that it never opened.
  std::set<std::string> unused_modules;     ///< Likewise of Python's modules and packages.
  std::map<fs::path, std::string> scripts;  ///< The text of the small inputs.
  fs::path working_tree;                    ///< The user's own,
  std::set<fs::path> borrowed;              ///< and what was read there.
};

bool is_program(const fs::path& file);
/// A program, a library, or a source file of a usual language.
bool is_code(const fs::path& file);

/// Those of the working tree, less git's and other hidden ones, installed environments, and the
/// `checkouts`.
std::vector<fs::path> own_folders(const fs::path& working_tree, const fs::path& checkouts);

/// Watches a checkout, and the user's own working tree, while it lives.
class FilesOpenedWatch {
 public:
  FilesOpenedWatch(const fs::path& tree, const fs::path& working_tree);

  /// Nothing, if the system could not keep track of the checkout.
  std::optional<FilesOpened> finish() const;

 private:
  FilesOpened before_;  ///< With every program and module unused.
  FolderWatch checkout_;
  FolderWatch working_tree_;
};

/// Why `command` cannot have measured what the two checkouts hold, if that is so.
std::optional<std::string> wrong_program(const FilesOpened& good, const FilesOpened& bad,
                                         const std::string& command);

}  // namespace lockstep::bisect
