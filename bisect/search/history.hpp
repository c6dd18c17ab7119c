#pragma once

#include <vector>

namespace lockstep::bisect {

/// For each commit, whether it is in the set.
using CommitSet = std::vector<char>;

/// A graph of commits, numbered so that parents come before their children.
class History {
 public:
  /// Appends a commit, and returns its number.
  int add(std::vector<int> parents);

  int size() const { return int(parents_.size()); }
  const std::vector<int>& parents(int commit) const { return parents_[commit]; }
  /// Both of these include the commit itself.
  CommitSet ancestors(int commit) const;
  CommitSet descendants(int commit) const;
  /// For each commit, the sum of `weights` over it and its ancestors.
  std::vector<double> sum_over_ancestors(std::vector<double> weights) const;

 private:
  std::vector<int> merged_by(const std::vector<int>& parents) const;

  std::vector<std::vector<int>> parents_;
  /// The ancestors of each commit that its first parent lacks.
  std::vector<std::vector<int>> merged_;
};

}  // namespace lockstep::bisect
