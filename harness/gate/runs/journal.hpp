#pragma once

#include <map>

#include "bisect/runner/line_log.hpp"
#include "harness/gate/runs/request.hpp"
#include "harness/gate/runs/seed_run.hpp"

namespace lockstep::gate {

/// The runs of one gate, each on the disk before the next starts, in a folder that also takes their
/// output and dumps.
class RunJournal {
 public:
  /// Goes on from an unfinished gate with the same command, metrics and `code`, or from one that
  /// ran out of seeds if there are now more.
  RunJournal(const RunRequest& request, const fs::path& work, const Json& code, int most_seeds);

  const fs::path& folder() const { return folder_; }
  int resumed() const { return resumed_; }
  int added() const { return int(runs_.size()) - resumed_; }
  /// Of the runs that gave all their values. 0 if there is none.
  double longest() const;

  const SeedRun* find(const std::string& side, int seed) const;
  void append(const std::string& side, int seed, const SeedRun& run);
  /// The same command will then measure anew, since something outside git may have been mended.
  void finish() const { log_.finish(); }
  void note_out_of_seeds() const { log_.append(line_of({{"out_of_seeds", most_seeds_}})); }

 private:
  std::string settings_;
  fs::path folder_;
  File lock_;
  std::map<std::pair<std::string, int>, SeedRun> runs_;
  bisect::LineLog log_;
  int most_seeds_;
  int resumed_ = 0;
};

}  // namespace lockstep::gate
