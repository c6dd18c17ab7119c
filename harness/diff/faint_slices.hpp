// Finds what a coarse tolerance cannot see: a slice that is small beside the rest, and all wrong.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/core/tensor.hpp"

namespace lockstep {

/// Such as a detector's scores beside its boxes. It is no failure, since a channel that an
/// activation has all but shut looks the same.
struct FaintSlice {
  size_t axis = 0;
  int64_t index = 0;
  double error = 0;  ///< In norm, relative to the slice.
};

class SliceSums {
 public:
  explicit SliceSums(const Shape& shape);

  /// The elements from the flat index `first` on.
  void add(int64_t first, std::span<const double> expected, std::span<const double> actual);
  /// The one with the largest errors, of those whose errors' RMS is above `negligible`.
  std::optional<FaintSlice> worst(double negligible) const;

 private:
  struct Slice {
    double nonzero = 0;
    double squares = 0;
    double errors = 0;

    Slice& operator+=(const Slice& other);
  };

  Shape shape_;
  std::vector<std::vector<Slice>> axes_;  ///< Empty for an axis with too many or too short slices.
};

}  // namespace lockstep
