#include "bisect/search/run_log.hpp"

namespace lockstep::bisect {

void RunLog::add(const Measurement& run) {
  runs_.push_back(run);
  Tally& tally = tallies_[run.step.commit];
  tally.tried = true;
  tally.gave_value |= run.value.has_value();
  tally.misses_in_a_row = run.value ? 0 : tally.misses_in_a_row + 1;
  // A command that crashes now and then must not lose us a commit that we depend on.
  const int patience = tally.gave_value ? 10 : run.step.purpose == Purpose::search ? 3 : 5;
  if (run.untestable || tally.misses_in_a_row >= patience) tally.testable = false;

  values_ += run.value.has_value();
  builds_ += run.build_seconds > 0;
  if (run.value) run_seconds_ += run.seconds;
  build_seconds_ += run.build_seconds;
}

double RunLog::build_cost() const {
  if (builds_ == 0 || run_seconds_ <= 0) return 0;
  return (build_seconds_ / builds_) / (run_seconds_ / values_);
}

bool RunLog::were_cheap_since(int time) const {
  constexpr double cheap_seconds = 10;
  double seconds = 0;
  for (; time < size(); ++time) seconds += runs_[time].seconds + runs_[time].build_seconds;
  return seconds < cheap_seconds;
}

std::optional<Step> RunLog::pending() const {
  if (runs_.empty()) return std::nullopt;
  const Measurement& last = runs_.back();
  if (!last.value || !last.step.then) return std::nullopt;
  return Step{*last.step.then, last.step.purpose};
}

std::optional<Pair> RunLog::pair_at(int time, int older, int newer) const {
  if (time == 0) return std::nullopt;
  const Measurement& first = runs_[time - 1];
  const Measurement& second = runs_[time];
  if (first.step.then != second.step.commit || !first.value || !second.value) return std::nullopt;
  const std::pair commits(first.step.commit, second.step.commit);
  if (commits == std::pair(older, newer)) return Pair{*first.value, *second.value};
  if (commits == std::pair(newer, older)) return Pair{*second.value, *first.value};
  return std::nullopt;
}

std::vector<Pair> RunLog::pairs(int older, int newer) const {
  std::vector<Pair> found;
  for (int time = 0; time < size(); ++time) {
    if (const auto pair = pair_at(time, older, newer)) found.push_back(*pair);
  }
  return found;
}

}  // namespace lockstep::bisect
