// What one run wrote, in a folder that holds the files of earlier runs too. An earlier run's value
// would pass for a perfectly steady one. No file is changed to find out.
#pragma once

#include <functional>
#include <optional>

#include "bisect/metrics/file_changes.hpp"
#include "bisect/metrics/series.hpp"
#include "engine/base/error.hpp"

namespace lockstep::bisect {

struct FreshFile {
  fs::path path;
  std::string name;  ///< As the user would write it.
  size_t start = 0;  ///< The bytes before this are from earlier runs.

  /// The bytes from `start` on.
  std::string read() const;
};

class FreshFiles {
 public:
  enum class Kind : uint8_t {
    document,  ///< Always written whole.
    log,       ///< May be added to.
    events     ///< Logs, where a folder stands for the TensorBoard files below it.
  };

  /// `pattern` is a path or a glob.
  FreshFiles(std::string pattern, Kind kind) : pattern_(std::move(pattern)), kind_(kind) {}

  void before_run(const fs::path& tree);
  /// By name. Throws InputError if there is none.
  std::vector<FreshFile> after_run(const fs::path& tree) const;
  /// What `read` finds in the one fresh file that has `key`. Where a file lacks it, `read` throws
  /// MissingKey.
  Series only_series(const fs::path& tree, const std::string& key,
                     const std::function<Series(const FreshFile&)>& read) const;

 private:
  struct Found {
    std::string name;
    ino_t inode = 0;
    size_t size = 0;
    std::chrono::nanoseconds written{};
    uint64_t fingerprint = 0;
  };

  /// By canonical path, so that a link such as `latest` does not make two of one.
  std::map<fs::path, Found> find(const fs::path& tree) const;
  uint64_t fingerprint(const fs::path& file, size_t size) const;
  /// Where this run's bytes start, if it wrote any.
  std::optional<size_t> start_of(const fs::path& file, const Found& now, bool only_touched) const;

  std::string pattern_;
  Kind kind_;
  std::map<fs::path, Found> earlier_;
  mutable TouchWatch touches_;
  std::unique_ptr<ShrinkWatch> shrinking_;
};

struct MissingKey : InputError {
  using InputError::InputError;
};

}  // namespace lockstep::bisect
