#pragma once

#include <map>

#include "bisect/search/belief.hpp"

namespace lockstep::bisect {

enum class Worse : uint8_t { unknown, higher, lower };

/// How a search ended.
enum class Ending : uint8_t {
  culprit,         ///< One commit is confirmed against each of its parents.
  no_gap,          ///< The bad end is no worse than the good one.
  unclear_gap,     ///< Many runs did not settle whether it is.
  untestable_end,  ///< One of the ends gives no value.
  unfinished_end,  ///< The ends seem alike, but one of them fails in most runs.
  loses_runs,      ///< The values are alike, but the bad end more often fails or gives none.
  wrong_program,   ///< The ends seem alike, but what ran was not what the checkouts hold.
  not_committed,   ///< The ends are alike, though a gate has failed.
  inseparable,     ///< The commits that would tell the suspects apart cannot be tested.
  unconfirmed,     ///< The chief suspect is no worse than its parent.
  gradual,         ///< The commits that are worse than their parents explain next to nothing.
};

/// What it takes to say that two ends do not differ.
struct Scrutiny {
  size_t least_pairs = 0;
  size_t most_pairs = 0;
  double odds_to_clear = 0;      ///< The Bayes factor for a gap must be below this.
  bool minds_rare_runs = false;  ///< Nor may the means hint at a change in a few runs.
};

struct Suspect {
  int commit = 0;
  double chance = 0;
};

/// The search for one step between two commits. It settles that the ends differ, narrows the step
/// down, and confirms it.
class Search {
 public:
  struct Plan {
    int good = 0;
    int bad = 0;
    std::pair<int, int> outer_ends;  ///< Those of the whole hunt.
    Worse worse = Worse::unknown;
    Scrutiny scrutiny;
    uint64_t seed = 0;
  };

  Search(const History& history, const RunLog& runs, Plan plan, Belief belief);

  /// Nothing once it has ended. Call it once after each run.
  std::optional<Step> next();

  const Plan& plan() const { return plan_; }
  std::optional<Ending> ending() const { return ending_; }
  bool comparable(int commit) const { return belief_.comparable(commit); }
  bool gap_settled() const { return gap_settled_; }
  /// The ends are as good as cleared, and it goes on only because their runs are cheap.
  bool has_seen_enough() const { return seen_enough_ && !gap_settled_; }
  /// Meaningful once the gap is settled.
  Worse worse() const { return sign_ > 0 ? Worse::higher : Worse::lower; }
  /// The commits that hold 99% of the probability, likeliest first.
  std::vector<Suspect> suspects() const;

 private:
  void weigh_runs();
  void settle_bet();
  std::optional<Step> measure_ends();
  bool mean_hints_at_gap(const std::vector<Pair>& pairs) const;
  std::optional<Step> narrow_down();
  std::optional<Step> confirm(int suspect);
  double winnings_needed(int parent, const std::vector<Pair>& pairs) const;
  bool can_confirm(int suspect) const;
  Step pair_of(int older, int newer, Purpose purpose) const;
  std::optional<Step> end(Ending ending);

  const History* history_;
  const RunLog* runs_;
  Plan plan_;
  Belief belief_;
  Posterior posterior_;
  double sign_;
  bool gap_settled_ = false;
  bool seen_enough_ = false;
  bool odds_were_against_gap_ = false;
  std::optional<Ending> ending_;
  /// By suspect and parent, the product of the bets that the suspect is the worse of the two.
  std::map<std::pair<int, int>, double> winnings_;
};

}  // namespace lockstep::bisect
