#pragma once

#include <set>

#include "bisect/search/run_log.hpp"

namespace lockstep::bisect {

/// Looks among a culprit's descendants for one in which its change is undone. A search cannot see
/// that, since it takes every commit between two bad ones for bad.
class Recheck {
 public:
  struct Plan {
    int culprit = 0;
    int parent = 0;
    double sign = 1;  ///< 1 if higher is worse, or -1.
    /// The descendants that have no further culprit, oldest first.
    std::vector<int> later;
    /// Commits that change what the culprit changed, and so are the likeliest to have mended it.
    std::vector<int> related;
  };

  Recheck(const RunLog& runs, Plan plan);

  /// Nothing once it has ended. Call it once after each run.
  std::optional<Step> next();

  int culprit() const { return plan_.culprit; }
  std::optional<int> mended_at() const { return mended_at_; }

 private:
  enum class Answer : uint8_t { yes, no, unsure };

  bool can_afford_more() const;
  Answer looks_like_parent(int commit) const;
  Answer undoes_the_step(int commit) const;

  const RunLog* runs_;
  Plan plan_;
  std::vector<int> queue_;
  size_t required_ = 0;  ///< Those further down the queue are run only if that is cheap.
  size_t done_ = 0;
  std::set<int> cleared_;
  bool pairing_ = false;
  int first_run_;
  std::optional<int> mended_at_;
};

}  // namespace lockstep::bisect
