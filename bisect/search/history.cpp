#include "bisect/search/history.hpp"

#include <functional>
#include <map>

namespace lockstep::bisect {

int History::add(std::vector<int> parents) {
  merged_.push_back(merged_by(parents));
  parents_.push_back(std::move(parents));
  return size() - 1;
}

// Walks back from all parents at once, and only as far as the merged branches reach.
std::vector<int> History::merged_by(const std::vector<int>& parents) const {
  std::map<int, bool, std::greater<>> behind_first;
  int unmatched = 0;
  const auto reach = [&](int commit, bool from_first) {
    const auto [entry, is_new] = behind_first.try_emplace(commit, from_first);
    if (is_new && !from_first) ++unmatched;
    if (from_first && !entry->second) --unmatched;
    entry->second |= from_first;
  };
  for (const int parent : parents) reach(parent, parent == parents[0]);
  std::vector<int> merged;
  while (unmatched > 0) {
    const auto [commit, from_first] = *behind_first.begin();
    behind_first.erase(behind_first.begin());
    if (!from_first) {
      merged.push_back(commit);
      --unmatched;
    }
    for (const int parent : parents_[commit]) reach(parent, from_first);
  }
  return merged;
}

CommitSet History::ancestors(int commit) const {
  CommitSet set(size());
  set[commit] = true;
  for (int child = commit; child >= 0; --child) {
    if (!set[child]) continue;
    for (const int parent : parents_[child]) set[parent] = true;
  }
  return set;
}

CommitSet History::descendants(int commit) const {
  CommitSet set(size());
  set[commit] = true;
  for (int child = commit + 1; child < size(); ++child) {
    for (const int parent : parents_[child]) {
      if (set[parent]) set[child] = true;
    }
  }
  return set;
}

std::vector<double> History::sum_over_ancestors(std::vector<double> weights) const {
  const std::vector<double> own = weights;
  for (int commit = 0; commit < size(); ++commit) {
    if (!parents_[commit].empty()) weights[commit] += weights[parents_[commit][0]];
    for (const int ancestor : merged_[commit]) weights[commit] += own[ancestor];
  }
  return weights;
}

}  // namespace lockstep::bisect
