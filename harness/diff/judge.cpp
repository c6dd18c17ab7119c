#include "harness/diff/judge.hpp"

#include <algorithm>

#include "harness/diff/sums.hpp"
#include "harness/diff/value_kinds.hpp"
#include "harness/tensors/tensor_reader.hpp"

namespace lockstep {
namespace {

constexpr int64_t block_size = 1 << 13;  // a block of both sides stays in the processor's cache

/// One element's tolerance is `absolute + relative * max(|expected|, scale)`.
struct ElementRule {
  double absolute = 0;
  double relative = 0;
  double scale = 0;

  double operator()(double expected) const {
    return absolute + relative * std::max(std::abs(expected), scale);
  }
};

struct Block {
  int64_t first = 0;
  std::vector<double> expected;
  std::vector<double> actual;
};

/// Two arrays in Fortran's order are compared as they lie, which saves transposing both.
DumpTensor as_stored(DumpTensor tensor, bool both_column_major) {
  if (both_column_major) tensor.column_major = false;
  return tensor;
}

bool is_wider_than_double(ElementType type) {
  return type == ElementType::i64 || type == ElementType::u64 || type == ElementType::long_double;
}

/// The tolerance depends on the tensor's scale, which is known only at its end. So one pass takes
/// the sums and each block's largest error, and a second revisits the blocks that might fail.
class Scan {
 public:
  Scan(const DumpTensor& expected, const DumpTensor& actual, const Tolerances& tolerances,
       bool maps)
      : shape_(expected.shape),
        count_(expected.count()),
        column_major_(expected.column_major && actual.column_major && !expected.complex &&
                      !actual.complex && expected.shape == actual.shape),
        wide_(is_wider_than_double(expected.type) || is_wider_than_double(actual.type)),
        narrower_(info(expected.type).precision <= info(actual.type).precision ? expected.type
                                                                               : actual.type),
        expected_(as_stored(expected, column_major_)),
        actual_(as_stored(actual, column_major_)),
        kinds_(shape_, narrower_, tolerances.declared()) {
    if (maps) mapper_.emplace(shape_);
  }

  /// A tolerance as wide as that of 16 bits can hide a whole slice.
  void watch_slices(const Tolerances& tolerances) {
    if (tolerances.derived(narrower_).norm < 0x1p-10) return;
    slices_.emplace(column_major_ ? Shape(shape_.rbegin(), shape_.rend()) : shape_);
  }

  /// A rule that needs no scale is applied on the way.
  void first_pass(const std::optional<Tolerance>& fixed, const ReadProgress& progress) {
    if (fixed) rule_ = {fixed->absolute, fixed->element};
    for (int64_t first = 0; first < count_; first += block_size) {
      load(first);
      const double error = sums_.add(block_.expected, block_.actual);
      progress(std::ssize(block_.expected));
      if (fixed) {
        zeros_pass_ = zeros_pass_ && std::ranges::none_of(block_.expected, [&](double x) {
                        return std::abs(x) > rule_(x);
                      });
        if (error > 0 || wide_) inspect(block_, wide_);
        continue;
      }
      kinds_.add(block_.expected, block_.actual);
      if (slices_) slices_->add(first, block_.expected, block_.actual);
      if (error > largest_error_) std::tie(largest_error_, roughest_) = std::tie(error, block_);
      block_errors_.push_back(error);
    }
  }

  Tolerance derive(const Tolerances& tolerances) const {
    if (kinds_.are_counts()) return {.basis = "whole numbers"};
    return tolerances.derived(kinds_.arithmetic(), kinds_.are_probabilities());
  }

  void second_pass(const Tolerance& tolerance) {
    const double scale = sums_.total().scale();
    rule_ = {underflow(tolerance), tolerance.element, scale};
    for (size_t i = 0; i < block_errors_.size(); ++i) {
      const int64_t first = int64_t(i) * block_size;
      if (first == roughest_.first) {
        inspect(roughest_, false);
      } else if (!(block_errors_[i] <= rule_(0))) {
        load(first);
        inspect(block_, false);
      }
    }
  }

  PairVerdict conclude(const Tolerance& tolerance, const Tolerances& tolerances) const {
    const Sums sums = sums_.total().count > 0 ? sums_.total() : sums_.with_fillers();
    PairVerdict verdict{.same_shape = true,
                        .tolerance = tolerance,
                        .used = worst_.used,
                        .error = sums.relative_error(),
                        .wrong = wrong_.offered(),
                        .agreement = agreement(tolerance, tolerances)};
    if (tolerance.norm && sums.count > 0) {
      const double norm = *tolerance.norm + underflow(tolerance) / sums.scale();
      // Rounding errors mostly cancel in a common factor, so that is held to less.
      const double gain = norm * (0.5 + 4 / std::sqrt(double(sums.count)));
      verdict.used = std::max({verdict.used, verdict.error / norm, std::abs(sums.gain()) / gain});
    }
    verdict.passed = verdict.wrong == 0 && verdict.used <= 1;
    if (worst_.used > 0) verdict.worst = worst_;
    if (verdict.worst) verdict.worst->position = position_of(worst_index_, shape_);
    // Below this, f32's own tolerance would not have seen it either.
    if (verdict.passed && slices_) verdict.faint = slices_->worst(0x1p-14 * sums.scale());
    if (verdict.faint && column_major_) {
      verdict.faint->axis = shape_.size() - 1 - verdict.faint->axis;
    }
    return verdict;
  }

  PairErrors errors() const {
    const auto error = double(std::abs(worst_.actual - worst_.expected));
    return {sums_.total().relative_error(),
            error > 0 ? error / std::max(double(std::abs(worst_.expected)), rule_.scale) : 0,
            sums_.largest_ordinary_error()};
  }

  void add_to(Evidence& evidence) const {
    evidence.wrong = wrong_.offered();
    evidence.examples = wrong_.kept();
    for (ElementPair& example : evidence.examples) example.index = row_major(example.index);
    evidence.tolerance = [rule = rule_](int64_t, double expected) { return rule(expected); };
  }

  ErrorMap map() const { return mapper_ ? mapper_->map() : ErrorMap(); }

 private:
  Agreement agreement(const Tolerance& tolerance, const Tolerances& tolerances) const {
    if (sums_.minus_infinities() == count_) return Agreement::minus_infinity;
    const auto values = int64_t(sums_.with_fillers().count);
    if (!sums_.any_finite() || is_mostly_lost(sums_.lost(), values)) return Agreement::not_numbers;
    const bool lax = tolerance.absolute > 0 || (!tolerance.norm && tolerance.element > 0);
    if (!lax || !zeros_pass_ || values == 0) return Agreement::numbers;
    // Its type's own tolerance is a test that it could have failed.
    const double own = is_float(narrower_) ? tolerances.derived(narrower_).norm.value_or(0) : 0;
    return sums_.with_fillers().relative_error() <= own ? Agreement::numbers
                                                        : Agreement::within_tolerance_of_zero;
  }

  void load(int64_t first) {
    block_.first = first;
    block_.expected.resize(std::min(block_size, count_ - first));
    block_.actual.resize(block_.expected.size());
    expected_.read(first, block_.expected);
    actual_.read(first, block_.actual);
  }

  /// A tensor that underflows as a whole has been lost, not rounded.
  double underflow(const Tolerance& tolerance) const {
    return std::min(tolerance.underflow, sums_.total().scale() / 16);
  }

  int64_t row_major(int64_t index) const {
    if (!column_major_) return index;
    int64_t flat = 0;
    for (const int64_t size : shape_) {
      flat = flat * size + index % size;
      index /= size;
    }
    return flat;
  }

  /// With `every_bit` it looks past the doubles, at the block that was read last.
  void inspect(const Block& block, bool every_bit) {
    for (int64_t i = 0; i < std::ssize(block.expected); ++i) {
      const double expected = block.expected[i];
      const double actual = block.actual[i];
      const double tolerance = rule_(expected);
      // Nearly every element is neither wrong nor the worst. No NaN or infinity passes this test.
      if (!every_bit && std::abs(actual - expected) < std::min(worst_.used, 1.0) * tolerance) {
        continue;
      }
      const ElementPair element{block.first + i, expected, actual, tolerance};
      if (every_bit && !std::isnan(expected) && !std::isnan(actual) &&
          (is_float(narrower_) || std::abs(expected) >= 0x1p53)) {
        const long double x = expected_.exact(i);
        const long double y = actual_.exact(i);
        if (x != y) note(element, x, y, double(std::abs(y - x)));
      } else if (!same_number(expected, actual)) {
        note(element, expected, actual, std::abs(element.error()));
      }
    }
  }

  template <class Real>
  void note(const ElementPair& element, Real expected, Real actual, double error) {
    if (!element.finite()) error = HUGE_VAL;
    const bool wrong = std::isinf(error) || !(error <= element.tolerance);
    if (wrong) wrong_.offer(element);
    if (wrong && mapper_) mapper_->add(row_major(element.index));
    const double used = std::isinf(error) ? HUGE_VAL : error / element.tolerance;
    // Among elements that had no tolerance at all, the largest error is the worst.
    const bool worse =
        std::isinf(worst_.used) ? std::isinf(used) && error > worst_error_ : used > worst_.used;
    if (!worse) return;
    worst_ = {{}, expected, actual, used};
    worst_index_ = row_major(element.index);
    worst_error_ = error;
  }

  Shape shape_;
  int64_t count_;
  bool column_major_;
  bool wide_;
  ElementType narrower_;
  TensorReader expected_;
  TensorReader actual_;
  Block block_;

  ValueKinds kinds_;
  PairSums sums_;
  std::optional<SliceSums> slices_;
  std::vector<double> block_errors_;
  double largest_error_ = 0;
  Block roughest_;  ///< The block with the largest error.

  ElementRule rule_;
  bool zeros_pass_ = true;  ///< Under a fixed tolerance.
  Examples wrong_;
  std::optional<ErrorMapper> mapper_;
  WorstElement worst_;
  int64_t worst_index_ = 0;
  double worst_error_ = 0;
};

}  // namespace

PairVerdict judge_pair(const DumpTensor& expected, const DumpTensor& actual, Tolerances& tolerances,
                       bool find_cause, const ReadProgress& progress) {
  // Several ways of saving turn a scalar into one element.
  const bool scalars = expected.count() == 1 && actual.count() == 1 &&
                       expected.shape.size() + actual.shape.size() == 1;
  const bool same_shape = expected.shape == actual.shape || scalars;
  Evidence evidence{.shape = expected.shape,
                    .actual_shape = scalars ? expected.shape : actual.shape};
  PairVerdict verdict;
  ErrorMap map;
  if (same_shape || (find_cause && expected.count() == actual.count())) {
    Scan scan(expected, actual, tolerances, find_cause && same_shape);
    const std::optional<Tolerance> fixed = tolerances.fixed(expected.type, actual.type);
    if (!fixed) scan.watch_slices(tolerances);
    scan.first_pass(fixed, progress);
    const Tolerance tolerance = fixed ? *fixed : scan.derive(tolerances);
    if (!fixed) scan.second_pass(tolerance);
    if (same_shape) verdict = scan.conclude(tolerance, tolerances);
    if (verdict.passed) tolerances.record_pass(tolerance, scan.errors());
    scan.add_to(evidence);
    map = scan.map();
  }
  if (verdict.passed || !find_cause) return verdict;
  TensorReader expected_reader(expected);
  TensorReader actual_reader(actual);
  evidence.expected = std::bind_front(&TensorReader::read, &expected_reader);
  evidence.actual = std::bind_front(&TensorReader::read, &actual_reader);
  verdict.diagnosis = diagnose(evidence);
  const Cause cause = verdict.diagnosis->cause;
  if (verdict.tolerance.at_ceiling && verdict.used < 2 &&
      (cause == Cause::unknown || cause == Cause::precision)) {
    verdict.diagnosis = {
        Cause::precision, "the error has grown from layer to layer, and passes the ceiling here",
        "compute in a wider type, or give both sides the same input to this layer"};
  }
  verdict.diagnosis->map = std::move(map);
  return verdict;
}

}  // namespace lockstep
