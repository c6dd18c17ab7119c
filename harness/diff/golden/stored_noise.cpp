#include "harness/diff/golden/stored_noise.hpp"

#include <algorithm>
#include <utility>

#include "harness/diff/roles.hpp"

namespace lockstep {
namespace {

/// Any layer may be the first to use TF32. Noise beyond that must be there from the start, or grow.
bool could_be_noise(const DumpTensor& expected, const PairVerdict& verdict, bool early,
                    double reached) {
  if (!verdict.errors || !verdict.diagnosis || names_what_is_fed(expected.name)) return false;
  const Cause cause = verdict.diagnosis->cause;
  if (cause == Cause::precision && early) return true;
  // A few numbers have no pattern to show.
  return (cause == Cause::precision || expected.count() < 8) &&
         verdict.error <= std::max(0x1p-9, 8 * reached);
}

}  // namespace

void StoredNoise::reconsider(const DumpTensor& expected, const DumpTensor& actual,
                             const Tolerances& tolerances, Circumstances& known,
                             PairVerdict& verdict) {
  computed += int64_t(!may_be_fed(expected.name, expected.count() == 1) &&
                      !names_a_parameter(expected.name));
  const bool beyond_doubt = verdict.passed && verdict.error <= verdict.tolerance.ceiling &&
                            verdict.suspicion < Suspicion::unsettled;
  if (beyond_doubt || !verdict.tolerance.norm || known.noise) return;
  Circumstances noisy = known;
  if (const auto found = by_name.find(expected.name); found != by_name.end()) {
    noisy.noise = found->second;
  }
  if (measuring && !verdict.passed &&
      could_be_noise(expected, verdict, computed <= 1,
                     tolerances.reached(verdict.tolerance, known.gradient))) {
    noisy.noise = verdict.errors;
  }
  if (!noisy.noise) return;
  PairVerdict second =
      judge_pair(expected, actual, tolerances, noisy, verdict.diagnosis.has_value(), unreported);
  if (!second.tolerance.measured || (!second.passed && second.used >= verdict.used)) return;
  second.layout = verdict.layout;
  second.padding = verdict.padding;
  if (second.passed && !second.sketched && !second.padding.empty()) second.excuse = Excuse::padding;
  verdict = std::move(second);
  known = noisy;
}

}  // namespace lockstep
