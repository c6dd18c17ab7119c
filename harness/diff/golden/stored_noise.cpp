#include "harness/diff/golden/stored_noise.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "harness/diff/causes/samples.hpp"
#include "harness/diff/element_reader.hpp"
#include "harness/diff/roles.hpp"

namespace lockstep {
namespace {

constexpr int64_t fewest_for_a_pattern = 8;

DType type_of_values(const DumpTensor& tensor) {
  return causes::apparent_type(ElementReader(tensor).load(0));
}

/// Whether the actual values alone have been through a 16-bit type.
bool was_cast(const DumpTensor& expected, const DumpTensor& actual) {
  return info(type_of_values(actual)).bytes == 2 && info(type_of_values(expected)).bytes > 2;
}

/// Just beyond the tolerance, too few elements are wrong for the diagnosis to see that.
bool is_spread_like_rounding(Cause cause, const PairErrors& errors, double used) {
  return cause == Cause::precision ||
         (cause == Cause::unknown && used <= 4 && errors.element <= 8 * errors.norm &&
          errors.slice <= 3 * errors.norm);
}

/// Any layer may be the first to use TF32. Noise beyond that must be there from the start, or grow.
bool could_be_noise(const DumpTensor& expected, const DumpTensor& actual,
                    const PairVerdict& verdict, const StoredNoise& so_far, double reached) {
  if (!verdict.errors || !verdict.diagnosis || names_what_is_fed(expected.name)) return false;
  const bool spread =
      is_spread_like_rounding(verdict.diagnosis->cause, *verdict.errors, verdict.used);
  const bool few = expected.count() < fewest_for_a_pattern;
  if (spread && so_far.computed <= 1) return true;
  if (!spread && !few) return false;
  // A few numbers have no pattern to show, so larger tensors must show that there is noise.
  const bool may_start_here = few ? !so_far.any_large : !was_cast(expected, actual);
  return verdict.error <= std::max(may_start_here ? 0x1p-9 : 0, 8 * reached);
}

void take_largest(PairErrors& noise, const PairErrors& errors) {
  noise.norm = std::max(noise.norm, errors.norm);
  noise.element = std::max(noise.element, errors.element);
  noise.slice = std::max(noise.slice, errors.slice);
  if (std::isfinite(errors.faint)) noise.faint = std::max(noise.faint, errors.faint);
}

}  // namespace

void Coarseness::add(const DumpTensor& expected, const DumpTensor& actual,
                     const PairVerdict& verdict) {
  if (expected.quantised || actual.quantised) return;
  tolerance = std::max(tolerance, verdict.tolerance.own);
}

void TensorNoise::add(double coarseness, const PairErrors& errors) {
  take_largest(by_coarseness[coarseness], errors);
}

std::optional<PairErrors> TensorNoise::up_to(double coarseness) const {
  std::optional<PairErrors> largest;
  for (const auto& [its, errors] : by_coarseness) {
    if (its <= coarseness) take_largest(largest ? *largest : largest.emplace(), errors);
  }
  return largest;
}

double TensorNoise::largest_norm() const { return up_to(HUGE_VAL).value_or(PairErrors()).norm; }

void StoredNoise::reconsider(const DumpTensor& expected, const DumpTensor& actual,
                             const Tolerances& tolerances, Circumstances& known,
                             PairVerdict& verdict) {
  if (!may_be_fed(expected.name, expected.count() == 1) && !names_a_parameter(expected.name)) {
    ++computed;
    any_large = any_large || expected.count() >= fewest_for_a_pattern;
  }
  coarseness.add(expected, actual, verdict);
  const bool beyond_doubt = verdict.passed && verdict.error <= verdict.tolerance.ceiling &&
                            verdict.suspicion < Suspicion::unsettled;
  if (beyond_doubt || !verdict.tolerance.norm || known.noise) return;
  Circumstances noisy = known;
  if (const auto found = by_name.find(expected.name); found != by_name.end()) {
    noisy.noise = found->second.up_to(coarseness.tolerance);
  }
  if (measuring && !verdict.passed &&
      could_be_noise(expected, actual, verdict, *this,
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
