#include "bisect/search/belief.hpp"

#include <algorithm>
#include <array>

#include "bisect/stats/numbers.hpp"

namespace lockstep::bisect {

Belief::Belief(const History& history, const CommitSet& suspects, CommitSet comparable)
    : history_(&history),
      comparable_(std::move(comparable)),
      group_of_(history.size(), cleared),
      splits_(1) {
  for (int commit = 0; commit < history.size(); ++commit) {
    if (suspects[commit]) group_of_[commit] = 0;
  }
}

void Belief::update(const RunLog& runs) {
  for (; seen_ < runs.size(); ++seen_) {
    const Measurement& run = runs[seen_];
    if (run.value && comparable(run.step.commit)) {
      samples_.push_back({*run.value, seen_, site_of(run.step.commit)});
    }
  }
}

// A new site divides each group into the suspects that it contains and those that it does not.
int Belief::site_of(int commit) {
  const auto known = std::ranges::find(sites_, commit);
  if (known != sites_.end()) return int(known - sites_.begin());

  const CommitSet contained = history_->ancestors(commit);
  std::vector halves(splits_.size(), std::array{cleared, cleared});
  std::vector<Split> divided;
  for (int suspect = 0; suspect < history_->size(); ++suspect) {
    int& group = group_of_[suspect];
    if (group == cleared) continue;
    int& half = halves[group][contained[suspect] ? 1 : 0];
    if (half == cleared) {
      half = int(divided.size());
      divided.emplace_back(splits_[group]).push_back(contained[suspect]);
    }
    group = half;
  }
  splits_ = std::move(divided);
  sites_.push_back(commit);
  return int(sites_.size()) - 1;
}

std::vector<Sample> Belief::signed_samples(double sign) const {
  std::vector<Sample> samples = samples_;
  for (Sample& sample : samples) sample.value *= sign;
  return samples;
}

Posterior Belief::posterior(double sign) const {
  const std::vector<Evidence> evidence = weigh(signed_samples(sign), splits_);
  std::vector<int> sizes(splits_.size());
  int suspects = 0;
  for (const int group : group_of_) {
    if (group == cleared) continue;
    ++sizes[group];
    ++suspects;
  }
  double total = log_zero;
  double drifting = log_zero;
  for (size_t group = 0; group < sizes.size(); ++group) {
    total = log_sum(total, evidence[group].total() + std::log(sizes[group]));
    drifting = log_sum(drifting, evidence[group].drifting + std::log(sizes[group]));
  }

  std::vector<double> chance_in(sizes.size());
  std::ranges::transform(evidence, chance_in.begin(),
                         [&](const Evidence& group) { return std::exp(group.total() - total); });
  Posterior posterior{std::vector<double>(group_of_.size()), total - std::log(suspects),
                      std::exp(drifting - total)};
  for (size_t commit = 0; commit < group_of_.size(); ++commit) {
    if (group_of_[commit] != cleared) posterior.chances[commit] = chance_in[group_of_[commit]];
  }
  return posterior;
}

double Belief::chance_of_last_order(int culprit, double sign) const {
  const std::vector<Split> split{splits_[group_of_[culprit]]};
  std::vector<Sample> samples = signed_samples(sign);
  const double as_seen = weigh(samples, split)[0].total();
  std::swap(samples.rbegin()[0].site, samples.rbegin()[1].site);
  return 1 / (1 + std::exp(weigh(samples, split)[0].total() - as_seen));
}

}  // namespace lockstep::bisect
