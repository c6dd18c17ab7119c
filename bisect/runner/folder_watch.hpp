#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "engine/base/open_file.hpp"

namespace lockstep::bisect {

/// Sees which files in some folders are opened while it lives, by whatever language or loader.
class FolderWatch {
 public:
  struct Seen {
    std::set<fs::path> touched;
    /// The files that were only read or run. A Python module's source stands for its cached form.
    std::set<fs::path> read;
    bool complete = false;  ///< Whether the system kept track of it all.
  };

  explicit FolderWatch(const std::vector<fs::path>& folders);

  Seen finish() const;

 private:
  std::unique_ptr<File> events_;
  std::map<int, fs::path> folders_;
  bool complete_ = false;
};

}  // namespace lockstep::bisect
