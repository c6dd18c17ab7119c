#include "harness/diff/slices.hpp"

#include <algorithm>
#include <iterator>

#include "engine/base/median.hpp"
#include "harness/diff/wide_vectors.hpp"

namespace lockstep {
namespace {

constexpr int64_t most_slices = 1 << 16;
constexpr int64_t enough = 16;  // fewer elements can all be near zero by chance
constexpr size_t members = sizeof(Slice) / sizeof(double);

/// Among a few slices, such as the columns of a table, chance has few tries.
bool is_telling(int64_t slices, int64_t length) {
  return slices > 1 && (length >= enough || (length >= 2 && slices <= enough));
}

/// Each example of a small batch holds a massive activation, and so says nothing of the rest.
bool is_long(const Slicing& slicing) {
  return std::ssize(slicing.slices) >= enough && slicing.length >= enough;
}

double has_appeared(double expected, double actual) {
  return (expected == 0 ? 1.0 : 0.0) * (actual != 0 ? 1.0 : 0.0);
}

LOCKSTEP_WIDE_VECTORS Slice sum_run(const double* expected, const double* actual, int64_t count) {
  double nonzero = 0;
  double values = 0;
  double squares = 0;
  double errors = 0;
  double error_squares = 0;
  double products = 0;
#pragma omp simd simdlen(8) reduction(+ : nonzero, values, squares, errors, error_squares, products)
  for (int64_t i = 0; i < count; ++i) {
    const double error = actual[i] - expected[i];
    nonzero += expected[i] != 0 ? 1 : 0;
    values += expected[i];
    squares += expected[i] * expected[i];
    errors += error;
    error_squares += error * error;
    products += error * expected[i];
  }
  // A loop of its own, since most runs have no zeros.
  double appeared = 0;
  if (nonzero < double(count)) {
#pragma omp simd simdlen(8) reduction(+ : appeared)
    for (int64_t i = 0; i < count; ++i) appeared += has_appeared(expected[i], actual[i]);
  }
  return {nonzero, values, squares, errors, error_squares, products, appeared};
}

LOCKSTEP_WIDE_VECTORS void add_to_columns(const double* expected, const double* actual,
                                          int64_t count, double* columns, int64_t pitch) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const double value = expected[i];
    const double error = actual[i] - value;
    columns[i] += value != 0 ? 1 : 0;
    columns[i + pitch] += value;
    columns[i + 2 * pitch] += value * value;
    columns[i + 3 * pitch] += error;
    columns[i + 4 * pitch] += error * error;
    columns[i + 5 * pitch] += error * value;
  }
}

double upper_quartile(const std::vector<Slice>& slices) {
  std::vector<double> sizes;
  for (const Slice& slice : slices) {
    if (slice.nonzero > 0) sizes.push_back(slice.size());
  }
  if (sizes.empty()) return 0;
  const auto quartile = sizes.begin() + 3 * (std::ssize(sizes) - 1) / 4;
  std::ranges::nth_element(sizes, quartile);
  return *quartile;
}

}  // namespace

Slice& Slice::operator+=(const Slice& other) {
  nonzero += other.nonzero;
  values += other.values;
  squares += other.squares;
  errors += other.errors;
  error_squares += other.error_squares;
  products += other.products;
  appeared += other.appeared;
  return *this;
}

LocalScale::LocalScale(std::span<const Slicing> slicings, double overall, bool complete) {
  for (const Slicing& slicing : slicings) {
    if (!is_long(slicing)) continue;
    slicings_.push_back(&slicing);
    least_ = std::max(least_, slicing.typical);
  }
  if (slicings_.size() < 2 || !complete) least_ = std::max(least_, overall);
}

double LocalScale::at(int64_t index) const {
  double scale = least_;
  for (const Slicing* slicing : slicings_) {
    const auto& slices = slicing->slices;
    scale = std::max(scale, slices[index / slicing->stride % std::ssize(slices)].size());
  }
  return scale;
}

double even_error(std::span<const Slicing> slicings) {
  std::vector<double> levels;
  for (const Slicing& slicing : slicings) {
    if (!is_long(slicing) || slicing.typical == 0) continue;
    std::vector<double> squares;
    squares.reserve(slicing.slices.size());
    for (const Slice& slice : slicing.slices) squares.push_back(slice.error_squares);
    levels.push_back(std::sqrt(median(squares) / double(slicing.length)) / slicing.typical);
  }
  return levels.size() < 2 ? 0 : std::ranges::min(levels);
}

SliceSums::SliceSums(const Shape& shape) {
  const int64_t count = element_count(shape);
  if (count == 0) return;
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) axes.push_back(axis);
  }
  if (axes.size() < 2) return;
  // Short last axes, such as those of a convolution's kernel, make one row together.
  const Shape strides = strides_of(shape);
  size_t last_outer = axes.size() - 2;
  while (last_outer > 0 && strides[axes[last_outer]] < 2 * enough &&
         strides[axes[last_outer - 1]] <= most_slices) {
    --last_outer;
  }
  row_length_ = strides[axes[last_outer]];
  const auto watch = [&](std::vector<Slicing>& list, size_t axis, bool rows, int64_t slices) {
    if (!is_telling(slices, count / slices)) return;
    if (slices <= most_slices) {
      list.push_back({axis, rows, strides[axis], count / slices, std::vector<Slice>(slices)});
    } else if (!rows) {
      complete_ = false;
    }
  };
  for (size_t i = 0; i < axes.size(); ++i) {
    watch(i <= last_outer ? outer_ : inner_, axes[i], false, shape[axes[i]]);
  }
  if (last_outer > 0) watch(outer_, axes[last_outer], true, count / row_length_);
  pitch_ = row_length_ + 72;  // so that the arrays do not fall on the same sets of the cache
  if (!inner_.empty()) columns_.resize(members * pitch_);
}

void SliceSums::add(int64_t first, std::span<const double> expected,
                    std::span<const double> actual) {
  if (outer_.empty() && inner_.empty()) {
    whole_ += sum_run(expected.data(), actual.data(), std::ssize(expected));
    return;
  }
  int64_t column = first % row_length_;
  for (int64_t i = 0; i < std::ssize(expected); column = 0) {
    const int64_t count = std::min(row_length_ - column, std::ssize(expected) - i);
    if (!columns_.empty()) {
      add_to_columns(&expected[i], &actual[i], count, &columns_[column], pitch_);
    }
    const Slice run = sum_run(&expected[i], &actual[i], count);
    whole_ += run;
    for (int64_t j = 0; !columns_.empty() && run.appeared > 0 && j < count; ++j) {
      columns_[6 * pitch_ + column + j] += has_appeared(expected[i + j], actual[i + j]);
    }
    for (Slicing& slicing : outer_) {
      slicing.slices[(first + i) / slicing.stride % std::ssize(slicing.slices)] += run;
    }
    i += count;
  }
}

std::vector<Slicing> SliceSums::finish() {
  for (Slicing& slicing : inner_) {
    for (int64_t column = 0; column < row_length_; ++column) {
      const auto member = [&](int64_t i) { return columns_[i * pitch_ + column]; };
      slicing.slices[column / slicing.stride % std::ssize(slicing.slices)] +=
          {member(0), member(1), member(2), member(3), member(4), member(5), member(6)};
    }
  }
  std::vector<Slicing> all = std::move(outer_);
  std::ranges::move(inner_, std::back_inserter(all));
  for (Slicing& slicing : all) slicing.typical = upper_quartile(slicing.slices);
  return all;
}

}  // namespace lockstep
