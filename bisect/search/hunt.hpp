#pragma once

#include <deque>
#include <functional>
#include <set>

#include "bisect/search/recheck.hpp"
#include "bisect/search/search.hpp"

namespace lockstep::bisect {

constexpr int default_max_runs = 600;

enum class Verdict : uint8_t { found, no_regression, inconclusive };

struct Culprit {
  int commit = 0;
  double confidence = 0;
  Change change;     ///< From its first parent.
  double share = 0;  ///< Of the gap between the ends.
};

/// A commit that was worse than its parent, but is not why the bad end is.
struct Mended {
  int commit = 0;
  int by = 0;  ///< A descendant that is as good as its parent was.
};

/// A search that ended with neither a culprit nor an all-clear.
struct OpenQuestion {
  std::optional<Ending> ending;   ///< Nothing, if it was cut short.
  std::vector<Suspect> suspects;  ///< None, if it is not even known that there is a step.
};

struct Findings {
  Verdict verdict = Verdict::inconclusive;
  Change gap;
  std::vector<Culprit> culprits;  ///< The largest change first.
  std::vector<Mended> mended;
  std::vector<OpenQuestion> open;
};

/// Finds each commit that made a metric worse. It runs nothing itself: it says what to run and is
/// told the outcome, so the same outcomes lead it to the same state.
class Hunt {
 public:
  /// For a culprit, the later commits that change what it changed, the likeliest fix first.
  using Related = std::function<std::vector<int>(int culprit)>;

  /// `bad` must have an ancestor that `good` lacks. The seed orders the runs within pairs.
  Hunt(const History& history, int good, int bad, Worse worse, uint64_t seed, Related related = {});
  Hunt(const Hunt&) = delete;
  Hunt& operator=(const Hunt&) = delete;

  /// Nothing once the hunt is over.
  const std::optional<Step>& next() const { return next_; }
  void record(const Measurement& run);

  const RunLog& runs() const { return runs_; }
  /// Whether the next run is to check that a culprit still holds.
  bool rechecking() const { return recheck_.has_value(); }
  /// Whether the two ends are known to differ.
  bool gap_settled() const;
  /// Those of the search under way.
  std::vector<Suspect> suspects() const;
  Findings findings() const;

 private:
  void advance();
  void conclude(const Search& search);
  void start_recheck();
  void conclude(const Recheck& recheck);
  bool is_superseded(int culprit, bool in_doubt) const;
  void look_beside(const Search& search, const std::vector<Suspect>& suspects);
  void start(int good, int bad);
  CommitSet suspects_between(int good, int bad) const;
  std::vector<char> culprits_in(int commit) const;
  Change gap() const;
  Change change_at(int culprit) const;
  bool is_minor(int culprit) const;
  Change unexplained() const;

  const History& history_;
  Search::Plan whole_;
  Related related_;
  RunLog runs_;
  std::optional<Step> next_;
  std::optional<Search> search_;
  std::optional<Recheck> recheck_;
  /// The good and bad ends of stretches that may hold a further culprit.
  std::deque<std::pair<int, int>> stretches_;
  std::vector<Suspect> culprits_;  ///< With the minor ones, which are not reported.
  std::set<int> rechecked_;
  std::map<int, int> mended_by_;
  std::vector<OpenQuestion> open_;
};

}  // namespace lockstep::bisect
