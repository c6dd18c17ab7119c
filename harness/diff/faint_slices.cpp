#include "harness/diff/faint_slices.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

constexpr int64_t most_slices = 1 << 18;
constexpr int64_t fewest_elements = 32;  // fewer can all be near zero by chance
constexpr double gross_error = 0.25;

}  // namespace

SliceSums::Slice& SliceSums::Slice::operator+=(const Slice& other) {
  nonzero += other.nonzero;
  squares += other.squares;
  errors += other.errors;
  return *this;
}

SliceSums::SliceSums(const Shape& shape) : shape_(shape) {
  for (const int64_t size : shape) {
    const bool telling = size <= most_slices && size * fewest_elements <= element_count(shape);
    axes_.emplace_back(telling ? size : 0);
  }
}

void SliceSums::add(int64_t first, std::span<const double> expected,
                    std::span<const double> actual) {
  if (shape_.size() < 2) return;
  std::vector<Slice>& columns = axes_.back();
  for (int64_t i = 0; i < std::ssize(expected);) {
    int64_t row = (first + i) / shape_.back();
    Slice in_row;
    for (int64_t column = (first + i) % shape_.back();
         column < shape_.back() && i < std::ssize(expected); ++column, ++i) {
      const double error = actual[i] - expected[i];
      if (!std::isfinite(error)) continue;
      const Slice element{expected[i] != 0 ? 1.0 : 0.0, expected[i] * expected[i], error * error};
      in_row += element;
      if (!columns.empty()) columns[column] += element;
    }
    for (size_t axis = shape_.size() - 1; axis-- > 0; row /= shape_[axis]) {
      if (!axes_[axis].empty()) axes_[axis][row % shape_[axis]] += in_row;
    }
  }
}

std::optional<FaintSlice> SliceSums::worst(double negligible) const {
  std::optional<FaintSlice> found;
  double largest = negligible * negligible;
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    for (int64_t index = 0; index < std::ssize(axes_[axis]); ++index) {
      const Slice& slice = axes_[axis][index];
      const double elements = double(element_count(shape_)) / double(shape_[axis]);
      const double error = std::sqrt(slice.errors / slice.squares);
      // What little a ReLU lets through is rightly that far out.
      if (2 * slice.nonzero < elements || !(error >= gross_error)) continue;
      if (slice.errors / elements <= largest) continue;
      largest = slice.errors / elements;
      found = {axis, index, error};
    }
  }
  return found;
}

}  // namespace lockstep
