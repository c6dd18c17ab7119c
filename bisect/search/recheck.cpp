#include "bisect/search/recheck.hpp"

#include <algorithm>
#include <cmath>

#include "bisect/stats/evidence.hpp"

namespace lockstep::bisect {
namespace {

// Each commit that was not yet run costs a build.
constexpr size_t most_related = 6;
constexpr size_t least_parts = 4;
constexpr int most_cheap_runs = 128;

/// Low, since few culprits are mended, and pairs have the last word on those that seem to be.
constexpr double log_odds_to_decide = 2;
constexpr int most_single_runs = 12;
constexpr int most_pairs_to_compare = 40;
/// How much of the culprit's step must be gone. A smaller gain is some other improvement.
constexpr double share_undone = 0.75;

}  // namespace

Recheck::Recheck(const RunLog& runs, Plan plan)
    : runs_(&runs), plan_(std::move(plan)), first_run_(runs.size()) {
  const std::vector<int>& later = plan_.later;
  const auto enqueue = [&](int commit) {
    if (std::ranges::count(queue_, commit) == 0) queue_.push_back(commit);
  };
  for (const int commit : plan_.related) {
    if (queue_.size() < most_related && std::ranges::binary_search(later, commit)) enqueue(commit);
  }
  // The middle, the quarters, the eighths: wherever it stops, the gaps left are even.
  for (size_t parts = 2; !later.empty() && parts <= most_cheap_runs; parts *= 2) {
    for (size_t part = 1; part < parts; part += 2) enqueue(later[later.size() * part / parts]);
    if (parts == least_parts) required_ = queue_.size();
  }
  for (const int commit : later) {
    if (runs.tried(commit)) enqueue(commit);
  }
}

std::optional<Step> Recheck::next() {
  if (const std::optional<Step> second = runs_->pending()) return second;
  for (; done_ < queue_.size() && runs_->testable(plan_.culprit); ++done_, pairing_ = false) {
    const int commit = queue_[done_];
    if (!runs_->testable(commit)) continue;
    const Answer looks = pairing_ ? Answer::yes : looks_like_parent(commit);
    if (looks == Answer::unsure && (done_ < required_ || can_afford_more())) return Step{commit};
    if (looks == Answer::no) cleared_.insert(commit);
    if (looks != Answer::yes) continue;

    pairing_ = true;
    const Answer undone = undoes_the_step(commit);
    if (undone == Answer::no) continue;
    if (undone == Answer::yes) {
      mended_at_ = commit;
      break;
    }
    const bool in_order = runs_->pairs(plan_.culprit, commit).size() % 2 == 0;
    return in_order ? Step{plan_.culprit, Purpose::search, commit}
                    : Step{commit, Purpose::search, plan_.culprit};
  }
  return std::nullopt;
}

bool Recheck::can_afford_more() const {
  return runs_->size() - first_run_ < most_cheap_runs && runs_->were_cheap_since(first_run_);
}

Recheck::Answer Recheck::looks_like_parent(int commit) const {
  enum Site : uint8_t { before, after, in_question };
  std::vector<Sample> samples;
  int own = 0;
  for (int time = 0; time < runs_->size(); ++time) {
    const Measurement& run = (*runs_)[time];
    if (!run.value) continue;
    const auto add = [&](Site site) { samples.push_back({plan_.sign * *run.value, time, site}); };
    const int other = run.step.commit;
    if (other == plan_.parent) add(before);
    if (other == plan_.culprit || cleared_.contains(other)) add(after);
    if (other == commit) add(in_question);
    own += other == commit;
  }
  if (own == 0) return Answer::unsure;
  const std::vector<Evidence> evidence =
      weigh(samples, {{false, true, false}, {false, true, true}});
  const double log_odds = evidence[0].total() - evidence[1].total();
  if (log_odds > log_odds_to_decide) return Answer::yes;
  return log_odds < -log_odds_to_decide || own >= most_single_runs ? Answer::no : Answer::unsure;
}

Recheck::Answer Recheck::undoes_the_step(int commit) const {
  const Change step = estimate_change(runs_->pairs(plan_.parent, plan_.culprit));
  const Change back = estimate_change(runs_->pairs(plan_.culprit, commit));
  // It takes as many runs to see the step go as it took to see it come.
  if (back.pairs < std::min(step.pairs, most_pairs_to_compare)) return Answer::unsure;
  const double gain = -plan_.sign * back.size();
  const double needed = share_undone * std::abs(step.size());
  if (gain >= needed && gain > back.margin) return Answer::yes;
  const bool hopeless = gain + back.margin < needed || back.pairs >= most_pairs_to_compare;
  return hopeless ? Answer::no : Answer::unsure;
}

}  // namespace lockstep::bisect
