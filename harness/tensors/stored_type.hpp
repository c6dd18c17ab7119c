#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace lockstep {

/// The element types that dumps hold. There are more than the engine computes in.
enum class StoredType : uint8_t {
  long_double,
  f64,
  f32,
  f16,
  bf16,
  f8_e4m3,
  f8_e5m2,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  boolean,
};

struct StoredTypeInfo {
  std::string_view name;
  int64_t bytes;
  int precision;    ///< Significand bits; 0 for integers and bools.
  double smallest;  ///< A difference below this may be underflow.
  /// Both take elements in this machine's byte order, at any alignment.
  void (*decode)(const std::byte* storage, std::span<double> values);
  /// One element, with every bit of a 64-bit integer.
  long double (*exact)(const std::byte* storage);
};

const StoredTypeInfo& info(StoredType type);

inline bool is_real(StoredType type) { return info(type).precision > 0; }

std::optional<StoredType> integer_type(int64_t bytes, bool is_signed);

}  // namespace lockstep
