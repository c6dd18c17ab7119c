// The search and its statistics, on simulated commits.

#include <gmock/gmock.h>

#include <numeric>

#include "bisect/benchmark/simulation.hpp"

namespace lockstep::bisect {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

History line_of(int commits) {
  History history;
  history.add({});
  for (int parent = 0; parent + 1 < commits; ++parent) history.add({parent});
  return history;
}

History tangle_of(int commits, Dice& dice) {
  History history = line_of(2);
  const auto recent = [&] { return history.size() - 1 - dice.below(std::min(history.size(), 6)); };
  while (history.size() + 1 < commits) {
    history.add(dice.chance(0.3) ? std::vector{recent(), recent()} : std::vector{recent()});
  }
  std::vector<int> tips(6);
  std::iota(tips.begin(), tips.end(), history.size() - 6);
  history.add(tips);
  return history;
}

/// `measure` gives nothing for a commit that cannot be tested.
Findings hunt(const History& history, const std::function<std::optional<double>(int)>& measure,
              Worse worse = Worse::unknown, uint64_t seed = 0) {
  Hunt hunt(history, 0, history.size() - 1, worse, seed);
  for (std::optional<Step> step; (step = hunt.next()) && hunt.runs().size() < default_max_runs;) {
    const std::optional<double> value = measure(step->commit);
    hunt.record({*step, value, !value, 1});
  }
  return hunt.findings();
}

std::vector<int> named(const Findings& findings) {
  std::vector<int> commits(findings.culprits.size());
  std::ranges::transform(findings.culprits, commits.begin(), &Culprit::commit);
  return commits;
}

const Scenario& scenario(std::string_view name) {
  return *std::ranges::find(scenarios(), name, &Scenario::name);
}

TEST(History, SumsCountEachAncestorOnce) {
  Dice dice(1);
  const History history = tangle_of(80, dice);
  std::vector<double> weights(history.size());
  for (double& weight : weights) weight = dice.below(1000);
  const std::vector<double> sums = history.sum_over_ancestors(weights);
  for (int commit = 0; commit < history.size(); ++commit) {
    const CommitSet ancestors = history.ancestors(commit);
    EXPECT_EQ(sums[commit],
              std::inner_product(weights.begin(), weights.end(), ancestors.begin(), 0.0));
  }
}

TEST(Change, HasStudentsMarginAndIgnoresAnOutlier) {
  std::vector<Pair> pairs{{1, 4}, {2, 6}, {3, 8}};
  EXPECT_DOUBLE_EQ(estimate_change(pairs).size(), 4);
  EXPECT_NEAR(estimate_change(pairs).margin, 4.303 / std::sqrt(3), 1e-3);
  pairs.push_back({500, 7});
  EXPECT_DOUBLE_EQ(estimate_change(pairs).size(), 4);
}

TEST(Change, KeepsTheRareOutcomeOfAFlakyTest) {
  EXPECT_DOUBLE_EQ(estimate_change({{0, 1}, {0, 1}, {0, 1}, {0, 1}, {0, 0}}).after, 0.8);
}

// The benchmark holds the search to its targets. These few hunts catch a gross break.
TEST(Hunt, CopesWithEveryScenario) {
  for (const Scenario& each : scenarios()) {
    const Score score = simulate(each, 12, 1);
    // That one often needs more than the default number of runs.
    EXPECT_GE(score.right, each.name == "rare-mode" ? each.target.least_right : 0.8) << each.name;
    EXPECT_LE(score.wrong, 0.1) << each.name;
  }
  EXPECT_LT(simulate(scenario("step-3"), 100, 1).runs, 38);
  EXPECT_LT(simulate(scenario("outliers"), 50, 1).runs, 75);
}

TEST(Hunt, TradesRunsForBuildsWhenTheyAreSlow) {
  EXPECT_LT(simulate(scenario("slow-builds"), 30, 1).builds,
            0.8 * simulate(scenario("step-2"), 30, 1).builds);
}

TEST(Hunt, FindsACulpritAtEveryPlaceAndScale) {
  for (const double scale : {1e-200, -1.0, 1e200}) {
    for (int culprit = 1; culprit < 9; ++culprit) {
      Dice dice(culprit);
      const auto measure = [&](int commit) {
        return scale * (1000 + (commit >= culprit) + 0.1 * dice.normal());
      };
      EXPECT_THAT(named(hunt(line_of(9), measure)), ElementsAre(culprit)) << scale;
    }
  }
}

TEST(Hunt, SharesTheGapAmongCulprits) {
  const Findings findings = hunt(line_of(100), [](int commit) {
    return (commit >= 10) * 2 + (commit >= 50) * 5 + (commit >= 51) * 3;
  });
  ASSERT_THAT(named(findings), ElementsAre(50, 51, 10));
  EXPECT_DOUBLE_EQ(findings.culprits[0].share, 0.5);
  EXPECT_DOUBLE_EQ(findings.culprits[2].change.size(), 2);
  EXPECT_THAT(findings.open, IsEmpty());
}

TEST(Hunt, FollowsABreakThatWasMendedToTheOneThatHolds) {
  for (const double noise : {0.0, 0.1}) {
    for (const std::vector<int>& flips :
         {std::vector{10, 40, 55}, {3, 20, 30}, {5, 14, 24, 38, 50}}) {
      Dice dice(1);
      const Findings findings = hunt(line_of(64), [&](int commit) {
        const auto passed = std::ranges::upper_bound(flips, commit) - flips.begin();
        return double(passed % 2) + noise * dice.normal();
      });
      EXPECT_THAT(named(findings), ElementsAre(flips.back())) << noise;
    }
  }
}

TEST(Hunt, DropsAMendedCulpritOnlyForALaterOne) {
  const auto named_with = [](double left_by_fix, double second_step) {
    return named(hunt(line_of(64), [=](int commit) {
      return (commit >= 40 ? left_by_fix : 10.0 * (commit >= 10)) + second_step * (commit >= 55);
    }));
  };
  EXPECT_THAT(named_with(0, 30), ElementsAre(55));
  EXPECT_THAT(named_with(0, 3), ElementsAre(55));
  EXPECT_THAT(named_with(2, 0), ElementsAre(10));
}

TEST(Hunt, GivesNoAllClearIfAFewRunsMakeTheMeanWorse) {
  const auto hunt_with_one_slow_run_in = [](int period, int seed) {
    Dice dice(seed);
    int bad_runs = seed;
    return hunt(line_of(4), [&](int commit) {
      return 10 + dice.normal() + (commit >= 2 && ++bad_runs % period == 0 ? 100 : 0);
    });
  };
  for (int seed = 0; seed < 4; ++seed) {
    EXPECT_NE(hunt_with_one_slow_run_in(25, seed).verdict, Verdict::no_regression) << seed;
    EXPECT_THAT(named(hunt_with_one_slow_run_in(8, seed)), ElementsAre(2)) << seed;
  }
}

TEST(Hunt, TakesALoneSlowRunForAHiccup) {
  Dice dice(1);
  int bad_runs = 0;
  const auto measure = [&](int commit) {
    return dice.normal() + (commit == 3 && ++bad_runs == 9 ? 100 : 0);
  };
  EXPECT_EQ(hunt(line_of(4), measure).verdict, Verdict::no_regression);
}

TEST(Hunt, FindsTwoCulpritsAmongMerges) {
  for (int seed = 0; seed < 60; ++seed) {
    Dice dice(seed);
    const History history = tangle_of(50, dice);
    const CommitSet reachable = history.ancestors(49);
    std::vector<int> culprits;
    while (culprits.size() < 2) {
      const int commit = 1 + dice.below(49);
      if (reachable[commit] && history.parents(commit).size() == 1 &&
          (culprits.empty() || culprits[0] != commit)) {
        culprits.push_back(commit);
      }
    }
    const Findings findings = hunt(history, [&](int commit) {
      const CommitSet contained = history.ancestors(commit);
      return 3 * contained[culprits[0]] + 2 * contained[culprits[1]];
    });
    EXPECT_EQ(named(findings), culprits) << "seed " << seed;
  }
}

TEST(Hunt, TakesAnImprovementForNoRegressionIfToldWhichWayIsWorse) {
  for (const double noise : {0.0, 0.001, 0.3}) {
    Dice dice(1);
    const auto falls = [&](int commit) { return (commit < 7) + noise * dice.normal(); };
    EXPECT_EQ(hunt(line_of(20), falls, Worse::higher).verdict, Verdict::no_regression) << noise;
    EXPECT_THAT(named(hunt(line_of(20), falls, Worse::lower)), ElementsAre(7)) << noise;
  }
}

TEST(Hunt, BlamesNoCommitForACreepThatAllShare) {
  for (const double noise : {0.0, 1.0, 25.0}) {
    Dice dice(1);
    const auto creeps = [&](int commit) { return commit + noise * dice.normal(); };
    EXPECT_EQ(hunt(line_of(257), creeps).verdict, Verdict::inconclusive) << noise;
  }
}

TEST(Hunt, BlamesNoCommitForJitterThatRepeatsInEveryRun) {
  for (int seed = 0; seed < 30; ++seed) {
    const auto jitters = [&](int commit) {
      return (commit >= 30) + 0.01 * Dice(100 * seed + commit).normal();
    };
    EXPECT_THAT(named(hunt(line_of(100), jitters)), ElementsAre(30)) << "seed " << seed;
  }
}

TEST(Hunt, DoesNotTakeTheOrderOfRunsForAChange) {
  // Each second run is slow, as with a cache that one run fills and the next clears.
  int blamed = 0;
  for (int seed = 0; seed < 40; ++seed) {
    Dice dice(seed);
    int runs = 0;
    const auto measure = [&](int) { return 5 * (runs++ % 2) + dice.normal(); };
    blamed += hunt(line_of(2), measure, Worse::unknown, seed * 1000UL).verdict == Verdict::found;
  }
  EXPECT_LE(blamed, 1);
}

TEST(Hunt, DoesNotBlameTheOnlySuspectForAGapThatItsParentHasToo) {
  // The good end is on a branch of its own, with an improvement.
  History history;
  const int base = history.add({});
  const int good = history.add({base});
  const int bad = history.add({base});
  for (int seed = 0; seed < 70; ++seed) {
    Hunt hunt(history, good, bad, Worse::unknown, 0);
    Dice dice(seed);
    while (const std::optional<Step> step = hunt.next()) {
      hunt.record({*step, (step->commit == good ? 0 : 2) + dice.normal(), false, 1});
    }
    EXPECT_EQ(hunt.findings().verdict, Verdict::inconclusive) << "seed " << seed;
  }
}

TEST(Hunt, ListsTheSuspectsInABrokenStretchAndLooksBeyondIt) {
  const Findings findings = hunt(line_of(60), [](int commit) -> std::optional<double> {
    if (commit >= 20 && commit < 24) return std::nullopt;
    return (commit >= 22) * 10 + (commit >= 40) * 3;
  });
  EXPECT_THAT(named(findings), ElementsAre(40));
  ASSERT_EQ(findings.open.size(), 1);
  std::vector<int> suspects;
  for (const Suspect& suspect : findings.open[0].suspects) suspects.push_back(suspect.commit);
  EXPECT_THAT(suspects, ElementsAre(20, 21, 22, 23, 24));
}

}  // namespace
}  // namespace lockstep::bisect
