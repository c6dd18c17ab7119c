#pragma once

#include "bisect/metrics/formats.hpp"
#include "bisect/metrics/fresh_files.hpp"

namespace lockstep::bisect {

/// A metric that is one key of the one file that a run wrote it to.
class FileMetric : public LoggedMetric {
 public:
  FileMetric(const Place& place, FreshFiles::Kind kind, const MaybeWindow& window)
      : LoggedMetric(window), files_(place.file, kind), key_(place.key) {}

  void prepare(const fs::path& tree) final { files_.before_run(tree); }

 protected:
  const std::string& key() const { return key_; }

 private:
  /// Throws MissingKey if the file lacks the key.
  virtual Series series_in(const FreshFile& file) const = 0;

  Series series(const FinishedRun& run) const final {
    return files_.only_series(run.tree, key_,
                              [&](const FreshFile& file) { return series_in(file); });
  }

  FreshFiles files_;
  std::string key_;
};

}  // namespace lockstep::bisect
