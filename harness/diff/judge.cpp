#include "harness/diff/judge.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "harness/diff/centred_factor.hpp"
#include "harness/diff/golden/sketch_rules.hpp"
#include "harness/diff/whole_numbers.hpp"
#include "harness/tensors/tensor_reader.hpp"

namespace lockstep {
namespace {

/// Rounding's errors have long tails, so one element in this many may be up to twice as far out.
constexpr int64_t elements_for_a_stray = 20000;

Tolerance tolerance_for(const PairScan& scan, const Tolerances& tolerances,
                        const Circumstances& known) {
  const ValueKinds& kinds = scan.kinds();
  if (kinds.are_counts()) return {.basis = "whole numbers"};
  Tolerance tolerance = tolerances.derived(kinds.arithmetic(), kinds.are_probabilities(), known);
  if (tolerance.doubt > 1) {
    // Noise that arises in this very layer has its tails too.
    const double noise = std::min(even_error(scan.slicings()), tolerance.norm.value_or(0));
    tolerance.element = std::max(tolerance.element, 16 * noise);
  }
  if (kinds.are_on_grid_of_half()) tolerance.underflow = std::max(tolerance.underflow, 0x1p-22);
  // A tensor that underflows as a whole has been lost, not rounded.
  tolerance.underflow = std::min(tolerance.underflow, scan.values().scale() / 16);
  return tolerance;
}

Agreement agreement_of(const PairScan& scan, const Tolerance& tolerance,
                       const Tolerances& tolerances) {
  const PairSums& all = scan.all();
  if (all.minus_infinities() == scan.count()) return Agreement::minus_infinity;
  const auto values = int64_t(all.total().count);
  if (!all.any_finite() || is_mostly_lost(all.lost(), values)) return Agreement::not_numbers;
  const bool lax = tolerance.absolute > 0 || (!tolerance.norm && tolerance.element > 0);
  if (!lax || !scan.zeros_pass() || values == 0) return Agreement::numbers;
  // Its type's own tolerance is a test that it could have failed.
  const ElementType type = scan.narrower();
  const double own = is_float(type) ? tolerances.of_type(type).norm.value_or(0) : 0;
  return all.total().relative_error() <= own ? Agreement::numbers
                                             : Agreement::within_tolerance_of_zero;
}

/// The rules of a derived tolerance, on a tensor whose elements have been inspected.
class DerivedRules {
 public:
  DerivedRules(const PairMeasures& measures, const Shape& shape, bool result, PairVerdict& verdict)
      : measures_(measures),
        count_(element_count(shape)),
        row_(shape.empty() ? 1 : shape.back()),
        verdict_(verdict),
        tolerance_(verdict.tolerance) {
    judge_whole(measures.values);
    judge_whole(measures.fillers);
    const SliceFindings slices = judge_slices(measures.slicings, shape, measures.reversed,
                                              verdict.scale, tolerance_, result);
    judge_offsets(slices);
    judge_sizes(slices);
    if (result) judge_centred_values();
    const double element = judge_elements();
    verdict.used = std::max({whole_, slices_, element});
    // An error that is too large everywhere is too large in its worst element as well.
    verdict.doubtful = verdict.used > 1 && !pattern_ && whole_ <= tolerance_.doubt &&
                       std::max(slices_, element) <= tolerance_.doubt * std::max(1.0, whole_);
    if (!pattern_ && slices_ > 1 && slices.worst && whole_ <= 1) note_slice(*slices.worst);
    record_errors(slices);
  }

  /// What the errors have that rounding would not give them.
  const std::optional<Diagnosis>& pattern() const { return pattern_; }

 private:
  void judge_whole(const Sums& sums) {
    if (sums.count == 0) return;
    const double error = sums.relative_error();
    const double underflow = tolerance_.underflow / sums.scale();
    const double norm = tolerance_.norm.value_or(0) + underflow;
    const double terms = sums.effective_count();
    const double gain = std::abs(sums.gain()) / (tolerance_.gain + underflow / 2 +
                                                 4 * std::max(norm, error) / std::sqrt(terms));
    whole_ = std::max({whole_, error / norm, gain});
    if (gain <= 1 || std::abs(sums.gain()) < 0.9 * error) return;
    if (&sums == &measures_.values && may_be_rounded_offset(sums.gain())) return;
    pattern_ = {Cause::scale, fmt::format("the elements share a factor of {:.6g}", 1 + sums.gain()),
                "look for a factor that one side lacks"};
  }

  /// The offset of a row of logits is one number, whose rounding does not average out. A factor
  /// would also stretch the values around it.
  bool may_be_rounded_offset(double gain) const {
    const Slice& all = measures_.whole;
    const double count = all.nonzero + all.appeared;
    if (tolerance_.doubt <= 1 || row_ < 256 || count < 64) return false;
    const double rows = double(count_) / double(row_);
    if (std::abs(gain) > tolerance_.gain + 4 * tolerance_.norm.value_or(0) / std::sqrt(rows)) {
      return false;
    }
    const double spread = all.squares - all.values * all.values / count;
    if (spread <= 0 || spread >= all.squares / 4) return false;
    const double stretch = (all.products - all.values * all.errors / count) / spread;
    const double errors = all.error_squares - all.errors * all.errors / count;
    const double unsure = std::sqrt(std::max(0.0, errors) / spread / count);
    return std::abs(stretch - gain) > std::max(std::abs(gain) / 2, 3 * unsure);
  }

  void judge_offsets(const SliceFindings& slices) {
    if (!slices.offsets) return;
    const double used =
        slices.offsets->error / (tolerance_.offset + tolerance_.underflow / verdict_.scale);
    whole_ = std::max(whole_, used);
    if (used <= 1 || pattern_) return;
    pattern_ = {
        Cause::offset,
        fmt::format("each slice along axis {} is off by a constant, {} of the values in all",
                    slices.offsets->axis, as_percentage(slices.offsets->error)),
        "look for a bias or a mean that is dropped, doubled or not loaded"};
  }

  void judge_sizes(const SliceFindings& slices) {
    if (slices.worst) slices_ = slices.worst->error / tolerance_.slice;
    if (slices.worst && slices_ > 1 && slices.worst->error >= 0.5 && whole_ <= tolerance_.doubt) {
      note_slice(*slices.worst);
    }
    if (!slices.faint || tolerance_.after_kink) return;
    if (slices.suspicion == Suspicion::fault && whole_ <= 1) {
      slices_ = std::max(slices_, slices.faint->error / std::min(tolerance_.slice, gross_error));
      note_slice(*slices.faint);
    } else {
      verdict_.faint = slices.faint;
      verdict_.suspicion = slices.suspicion;
    }
  }

  /// An inner tensor's offset is either taken out by a later layer, or matters as much as the rest.
  void judge_centred_values() {
    std::optional<CentredFactor> worst = centred_factor({&measures_.whole, 1}, tolerance_);
    for (const Slicing& slicing : measures_.slicings) {
      const std::optional<CentredFactor> found = centred_factor(slicing.slices, tolerance_);
      if (found && (!worst || found->used > worst->used)) worst = found;
    }
    if (!worst) return;
    if (worst->used <= 1) {
      if (verdict_.suspicion >= Suspicion::unsettled) return;
      verdict_.faint = {.error = std::abs(worst->gain), .place = "it", .centred = true};
      verdict_.suspicion = Suspicion::unsettled;
      return;
    }
    whole_ = std::max(whole_, worst->used);
    if (pattern_ && pattern_->cause == Cause::scale) return;
    pattern_ = {
        Cause::scale,
        fmt::format("less their mean, the elements share a factor of {:.3g}", 1 + worst->gain),
        "look for a temperature, or another factor that one side lacks"};
  }

  void note_slice(const WrongSlice& slice) {
    if (!pattern_) pattern_ = {Cause::unknown, slice.describe(), ""};
  }

  double judge_elements() {
    const double used = verdict_.worst ? verdict_.worst->used : 0;
    if (used <= 1 || used > 2 || verdict_.wrong > count_ / elements_for_a_stray) return used;
    verdict_.wrong = 0;
    return used / 2;
  }

  void record_errors(const SliceFindings& slices) {
    // What underflow cost a tiny tensor is no measure of the network's error.
    const double underflow = tolerance_.underflow / verdict_.scale;
    const double norm = tolerance_.norm.value_or(0);
    if (verdict_.error > 0 && !(underflow < std::max(norm / 4, verdict_.error / 2))) return;
    verdict_.errors = {
        verdict_.error, verdict_.worst ? verdict_.worst->used * tolerance_.element : 0,
        slices.worst ? slices.worst->error : 0, measures_.largest_error, slices.largest};
  }

  const PairMeasures& measures_;
  int64_t count_;
  int64_t row_;
  PairVerdict& verdict_;
  const Tolerance& tolerance_;
  double whole_ = 0;
  double slices_ = 0;
  std::optional<Diagnosis> pattern_;
};

Diagnosis diagnose_files(const DumpTensor& expected, const DumpTensor& actual,
                         const PairScan* scan) {
  TensorReader expected_reader(expected);
  TensorReader actual_reader(actual);
  Evidence evidence{
      .shape = expected.shape,
      .actual_shape = have_same_shape(expected, actual) ? expected.shape : actual.shape,
      .expected = std::bind_front(&TensorReader::read, &expected_reader),
      .actual = std::bind_front(&TensorReader::read, &actual_reader)};
  if (scan) scan->add_to(evidence);
  return diagnose(evidence);
}

}  // namespace

bool PairVerdict::is_finite_failure() const {
  return !passed && tolerance.norm &&
         (!worst || (std::isfinite(worst->expected) && std::isfinite(worst->actual)));
}

void PairVerdict::accept(Excuse why) {
  passed = true;
  excuse = why;
  diagnosis.reset();
}

void PairVerdict::leave_open(std::string reason, std::string remedy) {
  accept(excuse);
  open = {std::move(reason), std::move(remedy)};
}

std::optional<Diagnosis> apply_derived_rules(const PairMeasures& measures, const Shape& shape,
                                             bool result, PairVerdict& verdict) {
  return DerivedRules(measures, shape, result, verdict).pattern();
}

bool is_unexplained(const Diagnosis& found) {
  return found.cause == Cause::precision || found.cause == Cause::unknown;
}

bool have_same_shape(const DumpTensor& expected, const DumpTensor& actual) {
  return expected.shape == actual.shape || (expected.count() == 1 && actual.count() == 1 &&
                                            expected.shape.size() + actual.shape.size() == 1);
}

PairVerdict judge_pair(const DumpTensor& expected, const DumpTensor& actual,
                       const Tolerances& tolerances, const Circumstances& known, bool find_cause,
                       const ReadProgress& progress) {
  if (expected.sketch) {
    return judge_by_sketch(expected, actual, tolerances, known, find_cause, progress);
  }
  const bool same_shape = have_same_shape(expected, actual);
  if (!same_shape && !find_cause) return {};
  if (expected.count() != actual.count()) {
    return {.diagnosis = diagnose_files(expected, actual, nullptr)};
  }
  PairScan scan(expected, actual, tolerances.declared(), find_cause && same_shape);
  PairVerdict verdict{.same_shape = true};
  if (const std::optional<Tolerance> fixed = tolerances.fixed(expected.type, actual.type)) {
    verdict.tolerance = *fixed;
    scan.compare(fixed->absolute, fixed->element, progress);
  } else {
    if (known.lowest_alike) scan.take_lowest_alike();
    scan.measure(progress);
    verdict.tolerance = tolerance_for(scan, tolerances, known);
    verdict.probabilities = scan.kinds().are_probabilities();
    scan.revisit(verdict.tolerance.underflow, verdict.tolerance.element);
  }
  if (!same_shape) return {.diagnosis = diagnose_files(expected, actual, &scan)};

  const Sums& sums = scan.values().count > 0 ? scan.values() : scan.fillers();
  verdict.worst = scan.worst();
  verdict.used = verdict.worst ? verdict.worst->used : 0;
  verdict.error = (sums.count > 0 ? sums : scan.values()).relative_error();
  verdict.scale = sums.scale();
  verdict.correlation = sums.correlation();
  verdict.wrong = scan.wrong();
  verdict.agreement = agreement_of(scan, verdict.tolerance, tolerances);
  std::optional<Diagnosis> pattern;
  if (verdict.tolerance.norm) {
    pattern = apply_derived_rules({scan.values(), scan.fillers(), scan.slicings(), scan.reversed(),
                                   scan.all().largest_ordinary_error(), scan.as_one_slice()},
                                  expected.shape, known.result, verdict);
  }
  verdict.passed = verdict.wrong == 0 && verdict.used <= 1;
  // Whole numbers differ by 1 or more, so most tensors need no second look.
  if ((verdict.passed || verdict.doubtful) && verdict.tolerance.norm && !known.gradient &&
      scan.largest_error() >= 1) {
    const ElementType type = scan.kinds().arithmetic();
    const int bits = std::min<int>(tolerances.bits(type), info(type).precision);
    if (auto found = find_wrong_whole_numbers(expected, actual, bits)) {
      verdict.passed = verdict.doubtful = false;
      verdict.wrong = found->count;
      verdict.worst = found->first;
      verdict.used = found->first.used;
      if (find_cause) verdict.diagnosis = std::move(found->diagnosis);
      return verdict;
    }
  }
  if (verdict.passed || !find_cause) return verdict;

  Diagnosis found = diagnose_files(expected, actual, &scan);
  verdict.doubtful = verdict.doubtful && is_unexplained(found);
  if (pattern && is_unexplained(found)) {
    found = *pattern;
  } else if (verdict.tolerance.at_limit && verdict.used < 4 && is_unexplained(found)) {
    found = {Cause::precision, "the error has grown from layer to layer, and passes the limit here",
             "compute in a wider type, or give both sides the same input to this layer"};
  }
  found.map = scan.map();
  verdict.diagnosis = std::move(found);
  return verdict;
}

}  // namespace lockstep
