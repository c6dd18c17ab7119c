// A call's sizes in the forms that fast kernels want. The references do not use these.
#pragma once

#include "engine/core/call.hpp"

namespace lockstep {

using Index = int64_t;
#include "engine/backends/device/kernels/arguments.h"

/// For conv2d, max_pool2d and their gradients.
Window window_of(const Call& call);
/// For matmul and linear.
Product product_of(const Call& call);
/// A negative axis counts from the end.
Axis around_axis(const Shape& shape, int64_t axis);

inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// The smallest random word that dropout keeps.
inline uint32_t dropout_threshold(const Call& call) {
  return uint32_t(call.real("ratio") * 0x1p32);
}

}  // namespace lockstep
