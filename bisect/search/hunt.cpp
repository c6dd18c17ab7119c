#include "bisect/search/hunt.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep::bisect {
namespace {

/// Enough to see a gap of one standard deviation, or a failure in one run of ten.
constexpr Scrutiny thorough{
    .least_pairs = 30, .most_pairs = 200, .odds_to_clear = 0.25, .minds_rare_runs = true};
/// For the stretches beside a culprit that leaves much of the gap unexplained.
constexpr Scrutiny careful{.least_pairs = 3, .most_pairs = 20, .odds_to_clear = 0.5};
/// For those beside one that does not: they cost runs only if those so far hint at a step.
constexpr Scrutiny brief{.least_pairs = 0, .most_pairs = 20, .odds_to_clear = 3};

/// Even a metric without noise jitters from commit to commit, and that is nobody's fault.
constexpr double least_share = 0.05;
constexpr int most_minor_culprits = 3;

void keep_where(CommitSet& commits, const CommitSet& other, bool is_member) {
  for (size_t commit = 0; commit < commits.size(); ++commit) {
    if (bool(other[commit]) != is_member) commits[commit] = false;
  }
}

}  // namespace

Hunt::Hunt(const History& history, int good, int bad, Worse worse, uint64_t seed, Related related)
    : history_(history),
      whole_{good, bad, {good, bad}, worse, thorough, seed},
      related_(std::move(related)),
      runs_(history.size()) {
  search_.emplace(history, runs_, whole_,
                  Belief(history, suspects_between(good, bad), CommitSet(history.size(), true)));
  advance();
}

void Hunt::record(const Measurement& run) {
  runs_.add(run);
  advance();
}

void Hunt::advance() {
  while (search_ || recheck_) {
    next_ = search_ ? search_->next() : recheck_->next();
    if (next_) return;
    if (search_) conclude(*search_);
    if (recheck_) conclude(*recheck_);
    search_.reset();
    recheck_.reset();
    for (; !search_ && !stretches_.empty(); stretches_.pop_front()) {
      start(stretches_.front().first, stretches_.front().second);
    }
    if (!search_) start_recheck();
  }
}

void Hunt::start_recheck() {
  for (const auto& [culprit, chance] : culprits_) {
    if (is_minor(culprit) || !rechecked_.insert(culprit).second) continue;
    CommitSet later = history_.ancestors(whole_.bad);
    const std::vector<char> level = culprits_in(culprit);
    for (size_t i = 0; i < culprits_.size(); ++i) {
      keep_where(later, history_.descendants(culprits_[i].commit), level[i]);
    }
    Recheck::Plan plan{culprit, history_.parents(culprit)[0],
                       whole_.worse == Worse::lower ? -1.0 : 1};
    for (int commit = culprit + 1; commit < whole_.bad; ++commit) {
      if (later[commit]) plan.later.push_back(commit);
    }
    if (related_ && !plan.later.empty()) plan.related = related_(culprit);
    recheck_.emplace(runs_, std::move(plan));
    return;
  }
}

// What is wrong at the bad end came after the fix: in one of the known culprits, or in a new one.
void Hunt::conclude(const Recheck& recheck) {
  const std::optional<int> fixed = recheck.mended_at();
  if (!fixed) return;
  mended_by_[recheck.culprit()] = *fixed;
  stretches_.emplace_back(*fixed, whole_.bad);
  for (const Suspect& culprit : culprits_) {
    stretches_.emplace_back(*fixed, history_.parents(culprit.commit)[0]);
  }
}

// If nothing got worse after the fix, it was only a partial one, and the rest is the gap.
bool Hunt::is_superseded(int culprit, bool in_doubt) const {
  if (!mended_by_.contains(culprit)) return false;
  const CommitSet after_fix = history_.descendants(mended_by_.at(culprit));
  return in_doubt || std::ranges::any_of(culprits_, [&](const Suspect& other) {
           return after_fix[other.commit] && !is_minor(other.commit);
         });
}

void Hunt::conclude(const Search& search) {
  if (search.ending() == Ending::no_gap) return;
  if (!search.gap_settled()) {
    // Doubt about a remainder is no news: the culprits' shares tell it.
    if (!gap_settled()) open_.push_back({search.ending(), {}});
    return;
  }
  whole_.worse = search.worse();
  const std::vector<Suspect> suspects = search.suspects();
  if (search.ending() != Ending::culprit) {
    open_.push_back({search.ending(), suspects});
    if (search.ending() == Ending::inseparable) look_beside(search, suspects);
    return;
  }
  const int culprit = suspects[0].commit;
  culprits_.push_back(suspects[0]);
  stretches_.emplace_back(search.plan().good, history_.parents(culprit)[0]);
  stretches_.emplace_back(culprit, search.plan().bad);

  const Change rest = unexplained();
  const auto minor = [&](const Suspect& each) { return is_minor(each.commit); };
  if (std::abs(rest.size()) + rest.margin < least_share * std::abs(gap().size())) {
    stretches_.clear();
  } else if (std::ranges::count_if(culprits_, minor) >= most_minor_culprits) {
    stretches_.clear();
    open_.push_back({Ending::gradual, {}});
  }
}

void Hunt::look_beside(const Search& search, const std::vector<Suspect>& suspects) {
  const auto [oldest, newest] = std::ranges::minmax(suspects, {}, &Suspect::commit);
  // A branch that forked before a known culprit has to be compared with commits that lack it too.
  CommitSet on_branches(history_.size());
  for (const auto& [commit, chance] : suspects) {
    if (!search.comparable(commit) && runs_.testable(commit)) on_branches[commit] = true;
  }
  for (int tip = newest.commit; tip >= oldest.commit; --tip) {
    if (!on_branches[tip]) continue;
    keep_where(on_branches, history_.ancestors(tip), false);
    stretches_.emplace_back(whole_.good, tip);
    for (const Suspect& culprit : culprits_) stretches_.emplace_back(culprit.commit, tip);
  }
  if (search.comparable(oldest.commit) && !history_.parents(oldest.commit).empty()) {
    stretches_.emplace_back(search.plan().good, history_.parents(oldest.commit)[0]);
  }
  stretches_.emplace_back(newest.commit, search.plan().bad);
}

// Only commits with the same known culprits are compared, so that what differs is a further step.
void Hunt::start(int good, int bad) {
  const CommitSet suspects = suspects_between(good, bad);
  const std::vector<char> level = culprits_in(good);
  if (!suspects[bad] || culprits_in(bad) != level) return;
  CommitSet comparable = history_.ancestors(bad);
  if (good != whole_.good) keep_where(comparable, history_.descendants(good), true);
  for (size_t i = 0; i < culprits_.size(); ++i) {
    keep_where(comparable, history_.descendants(culprits_[i].commit), level[i]);
  }
  comparable[good] = true;
  if (!comparable[bad]) return;
  Search::Plan plan = whole_;
  plan.good = good;
  plan.bad = bad;
  const Change rest = unexplained();
  const bool much_is_unexplained =
      rest.size() / gap().size() > 0.25 && std::abs(rest.size()) > 0.9 * rest.margin;
  plan.scrutiny = much_is_unexplained ? careful : brief;
  search_.emplace(history_, runs_, plan, Belief(history_, suspects, std::move(comparable)));
}

CommitSet Hunt::suspects_between(int good, int bad) const {
  CommitSet suspects = history_.ancestors(bad);
  keep_where(suspects, history_.ancestors(good), false);
  keep_where(suspects, history_.ancestors(whole_.good), false);
  return suspects;
}

Change Hunt::gap() const { return estimate_change(runs_.pairs(whole_.good, whole_.bad)); }

Change Hunt::change_at(int culprit) const {
  return estimate_change(runs_.pairs(history_.parents(culprit)[0], culprit));
}

bool Hunt::is_minor(int culprit) const {
  return std::abs(change_at(culprit).size()) < least_share * std::abs(gap().size());
}

Change Hunt::unexplained() const {
  Change rest = gap();
  for (const Suspect& culprit : culprits_) {
    if (mended_by_.contains(culprit.commit)) continue;
    const Change change = change_at(culprit.commit);
    rest.after -= change.size();
    rest.margin = std::hypot(rest.margin, change.margin);
  }
  return rest;
}

std::vector<char> Hunt::culprits_in(int commit) const {
  const CommitSet ancestors = history_.ancestors(commit);
  std::vector<char> contained(culprits_.size());
  std::ranges::transform(culprits_, contained.begin(),
                         [&](const Suspect& culprit) { return ancestors[culprit.commit]; });
  return contained;
}

bool Hunt::gap_settled() const {
  const bool open_step =
      std::ranges::any_of(open_, [](const OpenQuestion& open) { return !open.suspects.empty(); });
  return !culprits_.empty() || open_step || (search_ && search_->gap_settled());
}

std::vector<Suspect> Hunt::suspects() const {
  return search_ && search_->gap_settled() ? search_->suspects() : std::vector<Suspect>();
}

Findings Hunt::findings() const {
  Findings findings{.gap = gap(), .open = open_};
  if (recheck_ || (search_ && !search_->has_seen_enough())) {
    findings.open.push_back({std::nullopt, suspects()});
  }
  const bool in_doubt = !findings.open.empty();
  for (const auto& [commit, chance] : culprits_) {
    if (is_minor(commit)) continue;
    if (is_superseded(commit, in_doubt)) {
      findings.mended.push_back({commit, mended_by_.at(commit)});
      continue;
    }
    const Change change = change_at(commit);
    findings.culprits.push_back({commit, chance, change, change.size() / findings.gap.size()});
    std::erase_if(findings.open, [answer = commit](const OpenQuestion& open) {
      return std::ranges::count(open.suspects, answer, &Suspect::commit) > 0;
    });
  }
  std::ranges::stable_sort(findings.culprits, std::greater(),
                           [](const Culprit& culprit) { return std::abs(culprit.change.size()); });
  if (!findings.culprits.empty()) {
    findings.verdict = Verdict::found;
  } else if (findings.open.empty() && culprits_.empty()) {
    findings.verdict = Verdict::no_regression;
  } else if (findings.open.empty()) {
    findings.open.push_back({Ending::gradual, {}});
  }
  return findings;
}

}  // namespace lockstep::bisect
