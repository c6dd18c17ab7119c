#include "harness/diff/golden/sketch_rules.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cfloat>
#include <utility>

#include "engine/base/median.hpp"
#include "harness/diff/golden/sketch_causes.hpp"
#include "harness/tensors/other_files.hpp"

namespace lockstep {
namespace {

Tolerance tolerance_for_sketch(const SketchErrors& errors, const ValueKinds& actual,
                               ElementType narrower, const Tolerances& tolerances,
                               const Circumstances& known) {
  const Sketch& sketch = errors.expected();
  if (sketch.counts && actual.are_counts()) return {.basis = "whole numbers"};
  Tolerance tolerance = tolerances.derived(sketch.fits_f32 ? actual.arithmetic() : narrower,
                                           sketch.probabilities, known);
  const Sums sums = errors.values();
  if (tolerance.doubt > 1) {
    // The error of most buckets, which a few wrong elements do not raise, has its tails too.
    std::vector<double> estimates;
    for (const BucketError& error : errors.in(sketch.partitions.size() - 1)) {
      estimates.push_back(error.estimate);
    }
    const double even = std::sqrt(median(estimates) * double(estimates.size()) / sketch.squares);
    tolerance.element =
        std::max(tolerance.element, 16 * std::min(tolerance.norm.value_or(0), even));
  }
  if (sketch.on_grid_of_half || actual.are_on_grid_of_half()) {
    tolerance.underflow = std::max(tolerance.underflow, 0x1p-22);
  }
  tolerance.underflow = std::min(tolerance.underflow, sums.scale() / 16);
  return tolerance;
}

Agreement agreement_with(const Sketch& sketch, const Tolerance& tolerance, double error,
                         double own) {
  const int64_t count = element_count(sketch.plan.shape);
  const auto numbers =
      int64_t(sketch.nonzero) + sketch.others - sketch.lost - sketch.minus_infinities;
  if (sketch.minus_infinities == count) return Agreement::minus_infinity;
  if (is_mostly_lost(sketch.lost, numbers)) return Agreement::not_numbers;
  if (tolerance.norm || numbers == 0 || error <= own) return Agreement::numbers;
  const std::vector<Bucket>& buckets = sketch.partitions.back().buckets;
  const double largest = std::ranges::max(buckets, {}, &Bucket::largest).largest * sketch.plan.unit;
  return largest <= tolerance.absolute + tolerance.element * largest
             ? Agreement::within_tolerance_of_zero
             : Agreement::numbers;
}

/// Fills in a verdict that has its tolerance.
class SketchRules {
 public:
  SketchRules(const SketchErrors& errors, PairVerdict& verdict)
      : errors_(errors), sketch_(errors.expected()), verdict_(verdict), rule_(verdict.tolerance) {}

  void judge(bool result) {
    judge_samples();
    verdict_.used = verdict_.worst ? verdict_.worst->used : 0;
    if (rule_.norm) {
      const std::vector<Slicing> slicings = errors_.whole_slicings();
      const PairMeasures measures{errors_.values(),   errors_.fillers(), slicings, false,
                                  2 * largest_error_, sampled_};
      pattern_ = apply_derived_rules(measures, sketch_.plan.shape, result, verdict_);
      judge_groups();
      if (rule_.doubt > 1) judge_grouped_offsets();
    } else {
      judge_by_given_tolerance();
    }
    judge_outliers();
    verdict_.passed = verdict_.used <= 1;
    // Rounding does not take half of one slice and spare the rest.
    if (gross_ && where_the_error_lies(errors_)) verdict_.doubtful = false;
  }

  Diagnosis diagnosis() const {
    Diagnosis found = diagnose_sketch(errors_, sample_tolerances_);
    return pattern_ && is_unexplained(found) ? *pattern_ : found;
  }

 private:
  size_t by_chance() const { return sketch_.partitions.size() - 1; }
  double absolute() const { return rule_.norm ? rule_.underflow : rule_.absolute; }

  double size_of(const Bucket& bucket) const {
    return bucket.nonzero > 0 ? std::sqrt(bucket.squares / bucket.nonzero) * sketch_.plan.unit : 0;
  }

  /// Any one may be the stray that the rule on elements allows twice as much.
  void judge_samples() {
    const std::vector<int64_t> places = sketch_.plan.sampled();
    for (size_t i = 0; i < places.size(); ++i) {
      ElementPair pair{places[i], sketch_.samples[i], errors_.actual().samples[i]};
      double size = std::abs(pair.expected);
      for (size_t p = 0; rule_.norm && p < by_chance(); ++p) {
        const Partition& partition = sketch_.partitions[p];
        size = std::max(
            {size, verdict_.scale, size_of(partition.buckets[partition.bucket_of(pair.index)])});
      }
      pair.tolerance = absolute() + rule_.element * size;
      sample_tolerances_.push_back(pair.tolerance);
      // The hash has judged those.
      if (!pair.finite() || are_both_lowest(pair.expected, pair.actual)) continue;
      if (std::abs(pair.expected) < sketch_.plan.filler_from) {
        add_sample(pair.expected, pair.error());
      }
      if (pair.error() == 0) continue;
      const double used = std::abs(pair.error()) / pair.tolerance / (rule_.norm ? 2 : 1);
      verdict_.wrong += int64_t(used > 1);
      if (verdict_.worst && used <= verdict_.worst->used) continue;
      verdict_.worst = {position_of(pair.index, sketch_.plan.shape), pair.expected, pair.actual,
                        used};
    }
  }

  void add_sample(double value, double error) {
    largest_error_ = std::max(largest_error_, std::abs(error));
    sampled_ += {.nonzero = double(value != 0),
                 .values = value,
                 .squares = value * value,
                 .errors = error,
                 .error_squares = error * error,
                 .products = value * error,
                 .appeared = double(value == 0 && error != 0)};
  }

  /// One slice at its tolerance gives its group of `n` an error of 1/√n of that.
  void judge_groups() {
    const double norm = rule_.norm.value_or(0);
    for (size_t p = 0; p < by_chance(); ++p) {
      const Partition& partition = sketch_.partitions[p];
      // The slices of a vector are single elements.
      if (!partition.is_grouped() || by_chance() == 1) continue;
      const Slicing groups = errors_.slicing(p);
      const double together = double(partition.slices) / double(partition.buckets.size());
      const double allowed = std::max(rule_.slice / std::sqrt(together), 2 * norm);
      for (const Slice& group : groups.slices) {
        const double size = std::max(group.size(), groups.typical);
        const double error = std::sqrt(group.error_squares / double(groups.length));
        if (size == 0) continue;
        const double used = error / (allowed * size + absolute());
        raise(used);
        // The error has been lowered by the estimate's margin, which makes a third of a half.
        gross_ = gross_ || (used > 1 && error * std::sqrt(together) >= size / 3);
      }
    }
  }

  /// Constants of unrelated signs add up in a bucket's sum as their squares do, and rounding far
  /// less. That is too rough to prove a missing bias, but enough to doubt a 16-bit tensor.
  void judge_grouped_offsets() {
    const double all = verdict_.error * verdict_.error * sketch_.squares;
    for (size_t p = 0; p < by_chance(); ++p) {
      const Partition& partition = sketch_.partitions[p];
      const double length = double(element_count(sketch_.plan.shape)) / double(partition.slices);
      if (!partition.is_grouped() || partition.by != Partition::By::axis || length < 8) continue;
      double constant_errors = 0;
      double constant_values = 0;
      for (size_t b = 0; b < partition.buckets.size(); ++b) {
        constant_errors += std::pow(errors_.in(p)[b].sum, 2) / length;
        constant_values += std::pow(partition.buckets[b].sum, 2) / length;
      }
      // Where the values hardly vary along a slice, nor does their rounding.
      if (constant_errors < 0.7 * all || constant_values > sketch_.squares / 2) continue;
      raise(std::sqrt(std::min(constant_errors, all) / sketch_.squares) /
            (rule_.offset + rule_.underflow / verdict_.scale));
    }
  }

  /// No bucket's errors can have a larger norm than the elements' tolerances have.
  void judge_by_given_tolerance() {
    const auto judge_sums = [&](double error_squares, double squares, double count, double unit) {
      const double allowed =
          absolute() / unit * std::sqrt(count) + rule_.element * std::sqrt(squares);
      if (error_squares > 0) raise(std::sqrt(error_squares) / allowed);
    };
    // Every element may be at its tolerance, so the estimates get a second margin.
    for (size_t p = 0; p < by_chance(); ++p) {
      for (size_t b = 0; b < errors_.in(p).size(); ++b) {
        const BucketError& error = errors_.in(p)[b];
        judge_sums(error.at_least / 3, sketch_.partitions[p].buckets[b].squares, error.length,
                   sketch_.plan.unit);
      }
    }
    double all = 0;
    for (const BucketError& error : errors_.in(by_chance())) all += error.estimate;
    judge_sums(all / 1.5, sketch_.squares, double(element_count(sketch_.plan.shape)),
               sketch_.plan.unit);
    const Sums fillers = errors_.fillers();
    judge_sums(double(fillers.error_squares / 3), double(fillers.expected_squares),
               double(fillers.count), 1);
  }

  /// Buckets that were filled by chance have the same noise. A wrong element shifts each sum of its
  /// bucket by its whole error, and so makes that stand out.
  void judge_outliers() {
    double largest_slice = 0;
    for (size_t p = 0; rule_.norm && p < by_chance(); ++p) {
      for (const Bucket& bucket : sketch_.partitions[p].buckets) {
        largest_slice = std::max(largest_slice, size_of(bucket));
      }
    }
    const double unit = sketch_.plan.unit;
    std::vector<double> norms;
    for (const BucketError& error : errors_.in(by_chance())) {
      norms.push_back(std::sqrt(error.estimate) * unit);
    }
    const double noise = 2.5 * median(norms);
    for (size_t b = 0; b < norms.size(); ++b) {
      const double error = std::sqrt(errors_.in(by_chance())[b].estimate) * unit - noise;
      if (!(error > 0)) continue;
      const double size = sketch_.partitions.back().buckets[b].largest * unit + largest_slice;
      raise(error / (absolute() + rule_.element * size));
      if (!verdict_.errors) continue;
      verdict_.errors->element = std::max(verdict_.errors->element, error / size);
      verdict_.errors->absolute = std::max(verdict_.errors->absolute, error);
    }
  }

  /// As for an element or a slice, an error that is too large everywhere is so here too.
  void raise(double used) {
    if (!(used > verdict_.used)) return;
    const double whole = rule_.norm ? verdict_.error / *rule_.norm : 0;
    verdict_.doubtful = used > 1 && (verdict_.used <= 1 || verdict_.doubtful) &&
                        used <= rule_.doubt * std::max(1.0, whole);
    verdict_.used = used;
  }

  const SketchErrors& errors_;
  const Sketch& sketch_;
  PairVerdict& verdict_;
  const Tolerance& rule_;
  std::vector<double> sample_tolerances_;
  Slice sampled_;
  double largest_error_ = 0;
  bool gross_ = false;  ///< A group has the error of a slice that is off by half.
  std::optional<Diagnosis> pattern_;
};

PairVerdict other_shape_than_sketch(const DumpTensor& expected, const DumpTensor& actual) {
  return {.diagnosis = Diagnosis{Cause::layout,
                                 fmt::format("the shape is {}, not {}", to_string(actual.shape),
                                             to_string(expected.shape))},
          .sketched = true};
}

/// A port writes its masks with its own type's lowest number. In a result, that is a value.
bool others_agree(const SketchErrors& errors, const std::string& name, bool result) {
  return errors.expected().other_hash == errors.actual().other_hash &&
         (errors.expected().minus_infinities == errors.actual().minus_infinities || !result ||
          formats::has_word(name, "mask"));
}

/// Returns whether they fail a tensor that the other rules have not.
bool fail_by_whole_numbers(const DumpTensor& expected, DumpTensor actual, int bits, bool find_cause,
                           PairVerdict& verdict) {
  const Sketch& sketch = *expected.sketch;
  if (!(verdict.passed || verdict.doubtful) || !verdict.tolerance.norm ||
      sketch.whole_slices.empty()) {
    return false;
  }
  // Whether padding applies goes by the name.
  actual.name = expected.name;
  std::optional<Diagnosis> found =
      find_wrong_whole_numbers(sketch.whole_slices, whole_slices_like(sketch.plan, actual, bits));
  if (!found) return false;
  verdict.passed = verdict.doubtful = false;
  verdict.used = HUGE_VAL;
  if (find_cause) verdict.diagnosis = std::move(found);
  return true;
}

}  // namespace

PairVerdict judge_by_sketch(const DumpTensor& expected, const DumpTensor& actual,
                            const Tolerances& tolerances, const Circumstances& known,
                            bool find_cause, const ReadProgress& progress) {
  if (expected.shape != actual.shape) {
    return find_cause ? other_shape_than_sketch(expected, actual) : PairVerdict();
  }
  const ElementType narrower =
      info(expected.type).precision <= info(actual.type).precision ? expected.type : actual.type;
  ValueKinds kinds(expected.shape, narrower, tolerances.declared());
  const SketchErrors errors = errors_against_sketch(expected, actual, kinds, progress);
  const Sketch& sketch = errors.expected();
  const bool equal = sketch.hash == errors.actual().hash;
  const Sums sums = errors.values();
  const std::optional<Tolerance> fixed = tolerances.fixed(expected.type, actual.type);
  PairVerdict verdict{
      .same_shape = true,
      .tolerance =
          fixed ? *fixed : tolerance_for_sketch(errors, kinds, narrower, tolerances, known),
      .error = equal ? 0 : std::max(sums.relative_error(), DBL_EPSILON),
      .scale = sums.scale(),
      .correlation = sums.correlation(),
      .probabilities = !fixed && sketch.probabilities,
      .sketched = true};
  const Tolerance& tolerance = verdict.tolerance;
  const double own = is_float(narrower) ? tolerances.of_type(narrower).norm.value_or(0) : 0;
  verdict.agreement = agreement_with(sketch, tolerance, verdict.error, own);
  if (sketch.plan.padding) verdict.padding = sketch.plan.padding->mask;
  if (equal) {
    verdict.passed = true;
    if (tolerance.norm) verdict.errors.emplace();
    return verdict;
  }
  if (!others_agree(errors, expected.name, known.result)) {
    verdict.used = verdict.error = HUGE_VAL;
    if (find_cause) verdict.diagnosis = diagnose_others(errors);
    return verdict;
  }
  SketchRules rules(errors, verdict);
  rules.judge(known.result);
  const bool exact = !tolerance.norm && tolerance.absolute == 0 && tolerance.element == 0;
  if (exact || !std::isfinite(verdict.error)) {
    verdict.passed = verdict.doubtful = false;
    verdict.used = HUGE_VAL;
  }
  if (!verdict.passed && tolerance.norm && (expected.quantised || actual.quantised)) {
    verdict.errors.reset();
    verdict.leave_open("it differs, and a sketch cannot follow the steps of a quantised type",
                       "accept the golden with a larger --max-size");
  }
  const int bits = std::min<int>(tolerances.bits(narrower), info(narrower).precision);
  if (!known.gradient && fail_by_whole_numbers(expected, actual, bits, find_cause, verdict)) {
    return verdict;
  }
  if (verdict.passed || !find_cause) return verdict;
  verdict.diagnosis = rules.diagnosis();
  verdict.doubtful = verdict.doubtful && is_unexplained(*verdict.diagnosis);
  return verdict;
}

}  // namespace lockstep
