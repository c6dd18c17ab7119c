#pragma once

#include <initializer_list>
#include <optional>
#include <string>

#include "engine/backends/geometry.hpp"
#include "engine/core/kernel.hpp"

namespace lockstep::cpu {

/// Loads OpenBLAS if need be, and names its version and kernels. Throws Unavailable.
std::string describe_blas();

/// A row-major matrix, to be read as it is or transposed.
struct Matrix {
  const float* data;
  int64_t stride;
  bool transposed = false;
};

/// c[rows, columns] = a b, or c += a b, on the calling thread.
void gemm(int64_t rows, int64_t columns, int64_t depth, Matrix a, Matrix b, float* c,
          int64_t c_stride, bool accumulate);

/// A refusal if any of the sizes overflows OpenBLAS's 32-bit arguments.
std::optional<Declined> too_large_for_blas(std::initializer_list<int64_t> sizes);

}  // namespace lockstep::cpu
