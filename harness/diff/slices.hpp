// Sums over each token, channel and column of a pair of tensors, so that each has its own size.
#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "engine/core/tensor.hpp"

namespace lockstep {

struct Slice {
  double nonzero = 0;  ///< Of the expected values.
  double values = 0;
  double squares = 0;
  double errors = 0;
  double error_squares = 0;
  double products = 0;  ///< Of each value and its error.
  double appeared = 0;  ///< The elements that are zero on the expected side alone.

  Slice& operator+=(const Slice& other);
  /// The root mean square of the expected values that are not zero.
  double size() const { return nonzero > 0 ? std::sqrt(squares / nonzero) : 0; }
};

/// One way to cut a tensor up. Element `i` lies in slice `i / stride % slices.size()`.
struct Slicing {
  size_t axis = 0;
  bool rows = false;  ///< A slice is one position on `axis` and on all the axes before it.
  int64_t stride = 1;
  int64_t length = 0;  ///< The elements in a slice.
  std::vector<Slice> slices;
  double typical = 0;  ///< The upper quartile of their sizes, which a few massive ones do not move.
};

/// What a slice's own size adds to the size of each element in it.
class LocalScale {
 public:
  /// `overall` serves where the slices are too few, too short or too many.
  LocalScale(std::span<const Slicing> slicings, double overall, bool complete);

  double least() const { return least_; }
  double at(int64_t index) const;

 private:
  std::vector<const Slicing*> slicings_;
  double least_ = 0;
};

/// The relative error that most slices along every long axis have, or 0 if that cannot be told. A
/// few wrong rows, columns or elements do not raise it.
double even_error(std::span<const Slicing> slicings);

class SliceSums {
 public:
  explicit SliceSums(const Shape& shape);

  /// The elements from the flat index `first` on, which must be finite.
  void add(int64_t first, std::span<const double> expected, std::span<const double> actual);
  /// Ends the summing. Leaves out an axis whose slices are too many to keep, or too short to tell.
  std::vector<Slicing> finish();
  /// The tensor as one slice.
  const Slice& whole() const { return whole_; }
  /// Whether no axis had too many.
  bool complete() const { return complete_; }

 private:
  int64_t row_length_ = 1;
  int64_t pitch_ = 0;  ///< From one array of `columns_` to the next.
  bool complete_ = true;
  Slice whole_;
  std::vector<Slicing> outer_;   ///< A row lies in one slice of each of these,
  std::vector<Slicing> inner_;   ///< and a column in one of each of these.
  std::vector<double> columns_;  ///< An array for each member of `Slice`, so that sums vectorise.
};

}  // namespace lockstep
