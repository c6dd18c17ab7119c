// Where an element lies once its array's axes are in another order.
#pragma once

#include "engine/core/tensor.hpp"

namespace lockstep {

/// Walks an array of `sizes`, whose elements lie `strides` apart, in row-major order.
struct Walk {
  Shape sizes;
  Shape strides;

  /// The offset of the element with this flat index.
  int64_t operator()(int64_t index) const {
    int64_t offset = 0;
    for (size_t axis = sizes.size(); axis-- > 0; index /= sizes[axis]) {
      offset += index % sizes[axis] * strides[axis];
    }
    return offset;
  }
};

inline Shape permuted(const Shape& values, const Shape& axes) {
  Shape result;
  for (const int64_t axis : axes) result.push_back(values[axis]);
  return result;
}

/// Over an array of `shape`, with its axes in the order `axes`.
inline Walk transposing_walk(const Shape& shape, const Shape& axes) {
  return {permuted(shape, axes), permuted(strides_of(shape), axes)};
}

/// The inverse: over an array of `shape` that is stored with its axes in the order `axes`.
inline Walk untransposing_walk(const Shape& shape, const Shape& axes) {
  const Shape stored = strides_of(permuted(shape, axes));
  Shape strides(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) strides[axes[i]] = stored[i];
  return {shape, strides};
}

}  // namespace lockstep
