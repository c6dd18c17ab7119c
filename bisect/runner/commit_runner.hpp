#pragma once

#include "bisect/bisect.hpp"
#include "bisect/runner/builds.hpp"
#include "bisect/runner/files_opened.hpp"
#include "bisect/runner/journal.hpp"

namespace lockstep::bisect {

/// Builds and runs the commits that a hunt asks for.
class CommitRunner {
 public:
  /// It is told "building" or "running", several times a second.
  using OnActivity = std::function<void(std::string_view)>;

  CommitRunner(const Request& request, const Repository& repository, const Range& range);

  const Builds& builds() const { return builds_; }

  Entry perform(const Step& step, int run_number, const OnActivity& on_activity);
  /// Learns how long builds and runs take.
  void observe(const Entry& entry);
  std::optional<double> run_limit() const { return time_limit(request_.timeout, longest_run_, 60); }
  /// Whether this process has run the end, and so knows what it opens.
  bool has_run(int end) const { return files_opened_.contains(end); }
  /// See wrong_program. It knows once it has run both ends, if their files could be watched.
  std::optional<std::string> seen_wrong_program() const;
  /// Whether both ends were seen to read just the same bytes.
  bool ends_read_alike() const;
  /// The stand-in for a watch that could not be kept: tries the command in an empty folder.
  bool needs_no_checkout(int run_number, const OnActivity& on_activity);

 private:
  const FilesOpened* opened_by(int end) const;
  /// Runs the command in the folder, and fills in the entry. If `watched`, says what it opened.
  std::optional<FilesOpened> run_in(const fs::path& folder, int run_number,
                                    const OnActivity& on_activity, Entry& entry,
                                    bool watched = false);
  /// Sets the entry's build time, and its problem if the commit cannot be built.
  void build(Entry& entry, const OnActivity& on_activity);
  fs::path tree(int commit) const { return builds_.checkouts() / range_.commits[commit].hash; }

  const Request& request_;
  const Range& range_;
  fs::path working_tree_;
  Subject subject_;
  Builds builds_;
  double longest_build_ = 0;
  double longest_run_ = 0;
  std::map<int, std::optional<FilesOpened>> files_opened_;
};

}  // namespace lockstep::bisect
