#pragma once

#include "bisect/search/history.hpp"
#include "bisect/search/run_log.hpp"
#include "bisect/stats/evidence.hpp"

namespace lockstep::bisect {

struct Posterior {
  std::vector<double> chances;  ///< That each commit made the step, if there is one.
  double log_odds = 0;          ///< The Bayes factor for there being one.
  double drift = 0;             ///< The chance that the machine drifts.
};

/// What the runs say about one step among the suspects. `sign` is 1 if higher is worse, or -1.
class Belief {
 public:
  /// There must be a suspect. Runs of commits that are not `comparable` are ignored.
  Belief(const History& history, const CommitSet& suspects, CommitSet comparable);

  /// Takes in the runs that it has not seen yet.
  void update(const RunLog& runs);

  bool comparable(int commit) const { return comparable_[commit]; }
  bool suspects(int commit) const { return group_of_[commit] != cleared; }
  Posterior posterior(double sign) const;

  /// The chance that the last two samples fell to their commits as they did and not the other way
  /// round, if `culprit` made the step.
  double chance_of_last_order(int culprit, double sign) const;

 private:
  static constexpr int cleared = -1;

  int site_of(int commit);
  std::vector<Sample> signed_samples(double sign) const;

  const History* history_;
  CommitSet comparable_;
  int seen_ = 0;
  std::vector<Sample> samples_;
  std::vector<int> sites_;
  /// Suspects that no run has told apart form a group, and share a split.
  std::vector<int> group_of_;
  std::vector<Split> splits_;
};

}  // namespace lockstep::bisect
