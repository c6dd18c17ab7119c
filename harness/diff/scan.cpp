#include "harness/diff/scan.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace lockstep {
namespace {

constexpr int64_t block_size = 1 << 13;  // a block of both sides stays in the processor's cache

/// Two arrays in Fortran's order are compared as they lie, which saves transposing both.
DumpTensor as_stored(DumpTensor tensor, bool both_column_major) {
  if (both_column_major) tensor.column_major = false;
  return tensor;
}

bool is_wider_than_double(ElementType type) {
  return type == ElementType::i64 || type == ElementType::u64 || type == ElementType::long_double;
}

}  // namespace

bool are_both_lowest(double expected, double actual) {
  constexpr double of_bf16 = -0x1.fep127;
  // In f16, a score that is added to the mask still moves it by a few steps.
  const auto is_lowest = [](double x) { return x <= of_bf16 || (x >= -65504 && x <= -65024); };
  // A real value near f16's lowest may overflow to -inf, so that way round is no match.
  return expected <= of_bf16 && is_lowest(actual);
}

PairScan::PairScan(const DumpTensor& expected, const DumpTensor& actual,
                   const std::optional<Precision>& declared, bool maps)
    : shape_(expected.shape),
      count_(expected.count()),
      column_major_(expected.column_major && actual.column_major && !expected.complex &&
                    !actual.complex && expected.shape == actual.shape),
      wide_(is_wider_than_double(expected.type) || is_wider_than_double(actual.type)),
      narrower_(info(expected.type).precision <= info(actual.type).precision ? expected.type
                                                                             : actual.type),
      expected_(as_stored(expected, column_major_)),
      actual_(as_stored(actual, column_major_)),
      kinds_(shape_, narrower_, declared) {
  if (maps) mapper_.emplace(shape_);
}

void PairScan::compare(double absolute, double relative, const ReadProgress& progress) {
  std::tie(absolute_, relative_) = std::tie(absolute, relative);
  for (int64_t first = 0; first < count_; first += block_size) {
    load(first);
    const double error = all_.add(block_.expected, block_.actual);
    progress(std::ssize(block_.expected));
    zeros_pass_ = zeros_pass_ && std::ranges::none_of(block_.expected, [&](double x) {
                    return std::abs(x) > absolute + relative * std::abs(x);
                  });
    if (error > 0 || wide_) inspect(block_, wide_);
  }
  values_ = all_.total();
}

void PairScan::measure(const ReadProgress& progress) {
  SliceSums slices(stored_shape());
  for (int64_t first = 0; first < count_; first += block_size) {
    load(first);
    const int64_t infinite = all_.lost() + all_.minus_infinities();
    const double error = all_.add(block_.expected, block_.actual);
    progress(std::ssize(block_.expected));
    kinds_.add(block_.expected, block_.actual);
    if (error > largest_error_) std::tie(largest_error_, roughest_) = std::tie(error, block_);
    block_errors_.push_back(error);
    add_to_slices(slices, error < HUGE_VAL && all_.lost() + all_.minus_infinities() == infinite);
  }
  values_ = all_.total();
  keep(slices);
  const Fillers fillers = all_.fillers();
  if (fillers.any() && largest_error_ > 0) measure_without(fillers);
}

void PairScan::add_to_slices(SliceSums& slices, bool finite) {
  for (size_t i = 0; !finite && i < block_.expected.size(); ++i) {
    if (std::isfinite(block_.actual[i] - block_.expected[i])) continue;
    block_.expected[i] = block_.actual[i] = 0;
  }
  slices.add(block_.first, block_.expected, block_.actual);
}

void PairScan::measure_without(const Fillers& fillers) {
  SliceSums slices(stored_shape());
  PairSums values;
  PairSums others;
  Block apart;
  for (int64_t first = 0; first < count_; first += block_size) {
    load(first);
    apart = block_;
    for (size_t i = 0; i < apart.expected.size(); ++i) {
      const bool finite = std::isfinite(apart.actual[i] - apart.expected[i]);
      const bool filler = finite && fillers.contains(apart.expected[i]);
      if (filler || !finite) block_.expected[i] = block_.actual[i] = 0;
      if (!filler) apart.expected[i] = apart.actual[i] = 0;
    }
    values.add(block_.expected, block_.actual);
    others.add(apart.expected, apart.actual);
    add_to_slices(slices, true);
  }
  // With not even zeros beside them, they are the values, such as logits that lie far below zero.
  if (others.total().count == count_) return;
  values_ = values.total();
  fillers_ = others.total();
  keep(slices);
}

void PairScan::keep(SliceSums& slices) {
  slicings_ = slices.finish();
  whole_ = slices.whole();
  // Their sums are doubles, which the squares of other values would overflow or underflow.
  const double scale = values_.scale();
  if (scale <= 1e-100 || scale >= 1e100 || values_.error_squares >= 1e300) {
    slicings_.clear();
    whole_ = {};
  }
  scale_ = LocalScale(slicings_, scale, slices.complete());
}

void PairScan::revisit(double absolute, double relative) {
  std::tie(absolute_, relative_) = std::tie(absolute, relative);
  // The worst element sets later tolerances, so it is found even if it passes, where that is cheap.
  const double share = count_ <= 1 << 20 ? 1.0 / 8 : 1;
  const double harmless = share * (absolute + relative * scale_.least());
  for (size_t i = 0; i < block_errors_.size(); ++i) {
    const int64_t first = int64_t(i) * block_size;
    if (first == roughest_.first) {
      inspect(roughest_, false);
    } else if (!(block_errors_[i] <= harmless)) {
      load(first);
      inspect(block_, false);
    }
  }
}

std::optional<WorstElement> PairScan::worst() const {
  if (!(worst_.used > 0)) return {};
  return WorstElement{position_of(worst_index_, shape_), worst_.expected, worst_.actual,
                      worst_.used};
}

void PairScan::add_to(Evidence& evidence) const {
  evidence.wrong = wrong_.offered();
  evidence.examples = wrong_.kept();
  for (ElementPair& example : evidence.examples) example.index = row_major(example.index);
  evidence.tolerance = [this](int64_t index, double expected) {
    return tolerance(stored_index(index), expected);
  };
}

void PairScan::load(int64_t first) {
  block_.first = first;
  block_.expected.resize(std::min(block_size, count_ - first));
  block_.actual.resize(block_.expected.size());
  expected_.read(first, block_.expected);
  actual_.read(first, block_.actual);
  for (size_t i = 0; lowest_alike_ && i < block_.expected.size(); ++i) {
    if (are_both_lowest(block_.expected[i], block_.actual[i])) {
      block_.actual[i] = block_.expected[i];
    }
  }
}

Shape PairScan::stored_shape() const {
  return column_major_ ? Shape(shape_.rbegin(), shape_.rend()) : shape_;
}

int64_t PairScan::row_major(int64_t index) const {
  if (!column_major_) return index;
  int64_t flat = 0;
  for (const int64_t size : shape_) {
    flat = flat * size + index % size;
    index /= size;
  }
  return flat;
}

int64_t PairScan::stored_index(int64_t row_major) const {
  if (!column_major_) return row_major;
  int64_t flat = 0;
  for (size_t axis = shape_.size(); axis-- > 0; row_major /= shape_[axis]) {
    flat = flat * shape_[axis] + row_major % shape_[axis];
  }
  return flat;
}

double PairScan::tolerance(int64_t index, double expected) const {
  return absolute_ + relative_ * std::max(std::abs(expected), scale_.at(index));
}

/// With `every_bit` it looks past the doubles, at the block that was read last.
void PairScan::inspect(const Block& block, bool every_bit) {
  const double least = scale_.least();
  for (int64_t i = 0; i < std::ssize(block.expected); ++i) {
    const double expected = block.expected[i];
    const double actual = block.actual[i];
    // Nearly every element is neither wrong nor the worst. No NaN or infinity passes this test.
    const double at_least = absolute_ + relative_ * std::max(std::abs(expected), least);
    if (!every_bit && std::abs(actual - expected) < std::min(worst_.used, 1.0) * at_least) continue;
    const int64_t index = block.first + i;
    if (every_bit && !std::isnan(expected) && !std::isnan(actual) &&
        (is_float(narrower_) || std::abs(expected) >= 0x1p53)) {
      const long double x = expected_.exact(i);
      const long double y = actual_.exact(i);
      if (x == y) continue;
      note({index, expected, actual, tolerance(index, expected)}, x, y, double(std::abs(y - x)));
    } else if (!same_number(expected, actual)) {
      note({index, expected, actual, tolerance(index, expected)}, expected, actual,
           std::abs(actual - expected));
    }
  }
}

template <class Real>
void PairScan::note(const ElementPair& element, Real expected, Real actual, double error) {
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

}  // namespace lockstep
