#pragma once

#include <deque>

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

/// A search that ended with neither a culprit nor an all-clear.
struct OpenQuestion {
  std::optional<Ending> ending;   ///< Nothing, if it was cut short.
  std::vector<Suspect> suspects;  ///< None, if it is not even known that there is a step.
};

struct Findings {
  Verdict verdict = Verdict::inconclusive;
  Change gap;
  std::vector<Culprit> culprits;  ///< The largest change first.
  std::vector<OpenQuestion> open;
};

/// Finds each commit that made a metric worse. It runs nothing itself: it says what to run and is
/// told the outcome, so the same outcomes lead it to the same state.
class Hunt {
 public:
  /// `bad` must have an ancestor that `good` lacks. The seed orders the runs within pairs.
  Hunt(const History& history, int good, int bad, Worse worse, uint64_t seed);
  Hunt(const Hunt&) = delete;
  Hunt& operator=(const Hunt&) = delete;

  /// Nothing once the hunt is over.
  const std::optional<Step>& next() const { return next_; }
  void record(const Run& run);

  const Runs& runs() const { return runs_; }
  /// Whether the two ends are known to differ.
  bool gap_settled() const;
  /// Those of the search under way.
  std::vector<Suspect> suspects() const;
  Findings findings() const;

 private:
  void advance();
  void conclude(const Search& search);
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
  Runs runs_;
  std::optional<Step> next_;
  std::optional<Search> search_;
  /// The good and bad ends of stretches that may hold a further culprit.
  std::deque<std::pair<int, int>> stretches_;
  std::vector<Suspect> culprits_;  ///< With the minor ones, which are not reported.
  std::vector<OpenQuestion> open_;
};

}  // namespace lockstep::bisect
