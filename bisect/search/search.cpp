#include "bisect/search/search.hpp"

#include <algorithm>
#include <random>

#include "bisect/search/next_commit.hpp"
#include "bisect/stats/numbers.hpp"

namespace lockstep::bisect {
namespace {

// Bayes factors for a gap between the ends.
constexpr double odds_to_settle = 30;
constexpr double odds_to_reopen = 15;

constexpr double chance_to_start_confirming = 0.5;
constexpr double chance_to_blame = 0.99;
/// A suspect that is like its parent reaches this one time in so many at most, whatever the noise.
constexpr double winnings_to_blame = 20;
constexpr double winnings_to_blame_in_doubt = 500;
constexpr size_t most_pairs_to_confirm = 100;
/// Enough to meet a change that strikes one run in thirty, for ends that take next to no time.
constexpr size_t cheap_pairs = 100;

}  // namespace

Search::Search(const History& history, const RunLog& runs, Plan plan, Belief belief)
    : history_(&history),
      runs_(&runs),
      plan_(plan),
      belief_(std::move(belief)),
      sign_(plan.worse == Worse::lower ? -1 : 1) {}

std::optional<Step> Search::next() {
  if (const std::optional<Step> second = runs_->pending()) return second;
  belief_.update(*runs_);
  if (gap_settled_) settle_bet();
  weigh_runs();
  return gap_settled_ ? narrow_down() : measure_ends();
}

void Search::weigh_runs() {
  posterior_ = belief_.posterior(sign_);
  if (!gap_settled_ && plan_.worse == Worse::unknown) {
    Posterior opposite = belief_.posterior(-sign_);
    const double either = log_sum(posterior_.log_odds, opposite.log_odds) - std::log(2.0);
    if (opposite.log_odds > posterior_.log_odds) {
      posterior_ = std::move(opposite);
      sign_ = -sign_;
    }
    posterior_.log_odds = either;
  }
  gap_settled_ = posterior_.log_odds > std::log(gap_settled_ ? odds_to_reopen : odds_to_settle);
}

// A coin decides which commit of a pair runs first. If the two are alike, either could as well have
// had the other's value, so a bet on which had which is fair even where the model is wrong. By
// Ville's inequality, fair bets multiply a stake by W with a chance of 1 / W at most.
void Search::settle_bet() {
  const int last = runs_->size() - 1;
  if (last < 1 || (*runs_)[last].step.purpose != Purpose::confirm) return;
  const auto [parent, suspect] =
      std::minmax((*runs_)[last - 1].step.commit, (*runs_)[last].step.commit);
  if (!runs_->pair_at(last, parent, suspect) || !can_confirm(suspect)) return;
  constexpr double held_back = 0.04;  // so that one freak run does not lose everything
  winnings_.try_emplace({suspect, parent}, 1).first->second *=
      held_back + (1 - held_back) * 2 * belief_.chance_of_last_order(suspect, sign_);
}

std::optional<Step> Search::measure_ends() {
  if (!runs_->testable(plan_.good) || !runs_->testable(plan_.bad)) {
    return end(Ending::untestable_end);
  }
  const std::vector<Pair> pairs = runs_->pairs(plan_.good, plan_.bad);
  const Scrutiny& scrutiny = plan_.scrutiny;
  const bool odds_are_against_gap = pairs.size() >= scrutiny.least_pairs &&
                                    posterior_.log_odds < std::log(scrutiny.odds_to_clear);
  odds_were_against_gap_ |= odds_are_against_gap;
  const bool hint = scrutiny.minds_rare_runs && mean_hints_at_gap(pairs);
  if (pairs.size() >= scrutiny.most_pairs) {
    return end(odds_were_against_gap_ && !hint ? Ending::no_gap : Ending::unclear_gap);
  }
  const bool cheap =
      scrutiny.minds_rare_runs && pairs.size() < cheap_pairs && runs_->were_cheap_since(0);
  seen_enough_ = odds_are_against_gap && !hint;
  if (seen_enough_ && !cheap) return end(Ending::no_gap);
  return pair_of(plan_.good, plan_.bad, Purpose::ends);
}

// The models explain a few slow runs as outliers, although they may double the mean. One such run
// puts the mean about one standard error up, and k of them about the root of k. So a bar that rises
// with the runs lets go of a lone hiccup, and keeps hold of what recurs.
bool Search::mean_hints_at_gap(const std::vector<Pair>& pairs) const {
  if (pairs.size() < 2) return false;
  std::vector<double> differences(pairs.size());
  std::ranges::transform(pairs, differences.begin(),
                         [](const Pair& pair) { return pair.after - pair.before; });
  const Interval usual = usual_range(differences);
  std::vector<Pair> outliers(pairs.size(), {0, 0});
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (!usual.contains(differences[i])) outliers[i].after = differences[i];
  }
  const Change change = plain_change(outliers);
  const double worse_by =
      plan_.worse == Worse::unknown ? std::abs(change.size()) : sign_ * change.size();
  const double standard_error = change.margin / 2;
  const double bar = std::max(0.8, double(pairs.size()) / 80);
  return worse_by > std::max(bar * standard_error, usual_deviation(differences) / 4);
}

std::optional<Step> Search::narrow_down() {
  const auto chief = int(std::ranges::max_element(posterior_.chances) - posterior_.chances.begin());
  if (posterior_.chances[chief] > chance_to_start_confirming && can_confirm(chief)) {
    if (const std::optional<Step> step = confirm(chief); step || ending_) return step;
  }
  const std::optional<int> commit = next_commit(*history_, *runs_, belief_, posterior_);
  if (!commit) return end(Ending::inseparable);

  // Under drift, a value means something only beside a recent one from a known side of the step.
  const int time = runs_->size();
  if (posterior_.drift > 0.5 && time % 3 == 0) {
    const int known = time % 2 == 0 ? plan_.good : plan_.bad;
    if (runs_->testable(known)) return Step{known};
  }
  return Step{*commit};
}

// Gives no step and no ending if the suspect is confirmed, but others are not yet ruled out.
std::optional<Step> Search::confirm(int suspect) {
  for (const int parent : history_->parents(suspect)) {
    const std::vector<Pair> pairs = runs_->pairs(parent, suspect);
    const double winnings = winnings_.try_emplace({suspect, parent}, 1).first->second;
    if (winnings >= winnings_needed(parent, pairs)) continue;
    if (pairs.size() >= most_pairs_to_confirm) return end(Ending::unconfirmed);
    return pair_of(parent, suspect, Purpose::confirm);
  }
  if (posterior_.chances[suspect] >= chance_to_blame) return end(Ending::culprit);
  return std::nullopt;
}

double Search::winnings_needed(int parent, const std::vector<Pair>& pairs) const {
  const auto [good, bad] = plan_.outer_ends;
  const double gap = std::abs(estimate_change(runs_->pairs(good, bad)).size());
  const bool explains_little = sign_ * estimate_change(pairs).size() <= gap / 3;
  // The belief takes it that what came before the good end was good, but it may have been mended.
  const bool presumed_good = parent != good && history_->ancestors(good)[parent];
  return explains_little || presumed_good ? winnings_to_blame_in_doubt : winnings_to_blame;
}

bool Search::can_confirm(int suspect) const {
  const auto usable = [&](int commit) {
    return belief_.comparable(commit) && runs_->testable(commit);
  };
  const std::vector<int>& parents = history_->parents(suspect);
  return belief_.suspects(suspect) && usable(suspect) && !parents.empty() &&
         std::ranges::all_of(parents, usable);
}

Step Search::pair_of(int older, int newer, Purpose purpose) const {
  // The good end goes first of all: it shows how long a run takes, before any can hang.
  const bool heads = std::mt19937_64(plan_.seed + runs_->size())() % 2 == 0;
  if (heads || !runs_->tried(plan_.good)) return {older, purpose, newer};
  return {newer, purpose, older};
}

std::optional<Step> Search::end(Ending ending) {
  ending_ = ending;
  return std::nullopt;
}

std::vector<Suspect> Search::suspects() const {
  std::vector<Suspect> suspects;
  for (int commit = 0; commit < std::ssize(posterior_.chances); ++commit) {
    if (belief_.suspects(commit)) suspects.push_back({commit, posterior_.chances[commit]});
  }
  std::ranges::stable_sort(suspects, std::greater(), &Suspect::chance);
  double held = 0;
  double least = 0;
  for (const Suspect& suspect : suspects) {
    if (held >= chance_to_blame) break;
    least = suspect.chance;
    held += least;
  }
  std::erase_if(suspects, [&](const Suspect& suspect) { return suspect.chance < least; });
  return suspects;
}

}  // namespace lockstep::bisect
