#pragma once

#include <cstdlib>
#include <filesystem>

#include "engine/base/error.hpp"

namespace lockstep::gate {

/// A file for a child's results, which lasts as long as this does.
class ResultFile {
 public:
  ResultFile() {
    std::string name = std::filesystem::temp_directory_path() / "lockstep-gate-XXXXXX";
    require(mkdtemp(name.data()) != nullptr, "{}: cannot make this folder", name);
    path = std::filesystem::path(name) / "result.json";
  }
  ResultFile(const ResultFile&) = delete;
  ResultFile& operator=(const ResultFile&) = delete;
  ~ResultFile() {
    std::error_code gone;
    std::filesystem::remove_all(path.parent_path(), gone);
  }

  std::filesystem::path path;
};

}  // namespace lockstep::gate
