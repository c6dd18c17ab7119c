#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace lockstep {

/// How a tensor's elements are stored.
enum class DType : uint8_t { f64, f32, i32 };

struct DTypeInfo {
  std::string_view name;
  size_t bytes;
  int precision;     ///< Significand bits; 0 for integers.
  int min_exponent;  ///< The smallest normal number is 2^min_exponent.
  void (*encode)(std::span<const double> values, void* storage);
  void (*decode)(const void* storage, std::span<double> values);
};

const DTypeInfo& info(DType dtype);
DType parse_dtype(std::string_view name);

inline bool is_real(DType dtype) { return info(dtype).precision > 0; }

/// The largest relative error of one rounding to this type: 2^-24 for f32.
double unit_roundoff(DType dtype);

/// The nearest value that the type can store.
double round_to(DType dtype, double value);

}  // namespace lockstep
