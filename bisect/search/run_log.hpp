#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "bisect/stats/change.hpp"

namespace lockstep::bisect {

enum class Purpose : uint8_t { ends, search, confirm };

/// What to run next.
struct Step {
  int commit = 0;
  Purpose purpose = Purpose::search;
  /// The commit to run straight afterwards, if this is the first run of a pair.
  std::optional<int> then;
};

/// What one run of one commit gave.
struct Measurement {
  Step step;
  std::optional<double> value;
  bool untestable = false;  ///< It has no value, and trying again is of no use.
  double seconds = 0;
  double build_seconds = 0;  ///< Zero if the build was there already.
};

/// Every run so far, in order, and what follows from them for the cost of the next.
class RunLog {
 public:
  explicit RunLog(int commits) : tallies_(commits) {}

  void add(const Measurement& run);

  int size() const { return int(runs_.size()); }
  const Measurement& operator[](int time) const { return runs_[time]; }

  bool tried(int commit) const { return tallies_[commit].tried; }
  /// False once it has been declared untestable, or has given no value several times in a row.
  bool testable(int commit) const { return tallies_[commit].testable; }
  /// How many runs take as long as one build.
  double build_cost() const;
  /// Whether the builds and runs from `time` on took so little that nobody would miss it.
  bool were_cheap_since(int time) const;

  /// The second half of a pair that has been begun.
  std::optional<Step> pending() const;
  /// The values, if the run at `time` completed a pair of these commits.
  std::optional<Pair> pair_at(int time, int older, int newer) const;
  std::vector<Pair> pairs(int older, int newer) const;

 private:
  struct Tally {
    bool tried = false;
    bool testable = true;
    bool gave_value = false;
    int misses_in_a_row = 0;
  };

  std::vector<Measurement> runs_;
  std::vector<Tally> tallies_;
  int values_ = 0;
  int builds_ = 0;
  double run_seconds_ = 0;
  double build_seconds_ = 0;
};

}  // namespace lockstep::bisect
