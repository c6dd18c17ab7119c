#pragma once

#include "bisect/bisect.hpp"
#include "bisect/runner/footprint.hpp"
#include "bisect/runner/journal.hpp"
#include "bisect/runner/metric.hpp"

namespace lockstep::bisect {

/// Checks out, builds and runs commits in the work folder, which it locks.
class Workshop {
 public:
  /// It is told "building" or "running", several times a second.
  using OnActivity = std::function<void(std::string_view)>;

  Workshop(const Request& request, const Repository& repository, const Range& range);

  const fs::path& folder() const { return folder_; }
  /// Holds a built checkout for each commit, under its hash.
  const fs::path& checkouts() const { return checkouts_; }
  void discard_builds();

  Entry perform(const Step& step, int run_number, const OnActivity& on_activity);
  /// Learns how long builds and runs take.
  void observe(const Entry& entry);
  /// See same_program_warning. It knows once it has run both ends.
  std::optional<std::string> warning() const;

 private:
  /// Sets the entry's build time, and its problem if the commit cannot be built.
  void build(Entry& entry, const OnActivity& on_activity);
  Process shell(const std::string& command, int commit) const;
  fs::path tree(int commit) const { return checkouts_ / range_.commits[commit].hash; }

  const Request& request_;
  const Repository& repository_;
  const Range& range_;
  std::unique_ptr<Metric> metric_;
  fs::path folder_;
  fs::path checkouts_;
  File lock_;
  double longest_build_ = 0;
  double longest_run_ = 0;
  std::map<int, std::optional<Footprint>> footprints_;
};

}  // namespace lockstep::bisect
