#include "harness/tensors/stored_type.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

namespace lockstep {
namespace {

template <class T>
T load(const std::byte* storage) {
  T value;
  std::memcpy(&value, storage, sizeof(T));
  return value;
}

template <class T>
constexpr StoredTypeInfo native(std::string_view name) {
  using Limits = std::numeric_limits<T>;
  return {name,
          sizeof(T),
          Limits::is_integer ? 0 : Limits::digits,
          Limits::is_integer ? 0 : double(Limits::min()),  // kernels may flush below this
          [](const std::byte* storage, std::span<double> values) {
            for (size_t i = 0; i < values.size(); ++i) {
              values[i] = double(load<T>(storage + i * sizeof(T)));
            }
          },
          [](const std::byte* storage) { return static_cast<long double>(load<T>(storage)); }};
}

/// A float of 8 or 16 bits, decoded by a table of all its values.
template <class Bits, int precision, bool has_infinity = true>
struct Narrow {
  static constexpr int patterns = 1 << (8 * sizeof(Bits));
  static constexpr int unit = 1 << (precision - 1);
  static constexpr int top_exponent = patterns / 2 / unit - 1;

  static double value_of(int bits) {
    const int fraction = bits % unit;
    const int exponent = bits / unit & top_exponent;
    double size = std::ldexp(exponent == 0 ? fraction : unit + fraction,
                             std::max(exponent, 1) - top_exponent / 2 - (precision - 1));
    if (exponent == top_exponent && has_infinity) size = fraction == 0 ? HUGE_VAL : std::nan("");
    if (exponent == top_exponent && fraction == unit - 1) size = std::nan("");
    return bits >= patterns / 2 ? -size : size;
  }

  static void decode(const std::byte* storage, std::span<double> values) {
    static const std::vector<float> table = [] {
      std::vector<float> all(patterns);
      for (int bits = 0; bits < patterns; ++bits) all[bits] = float(value_of(bits));
      return all;
    }();
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = table[load<Bits>(storage + i * sizeof(Bits))];
    }
  }

  static constexpr StoredTypeInfo describe(std::string_view name, double smallest) {
    return {name,
            sizeof(Bits),
            precision,
            smallest,
            decode,
            [](const std::byte* storage) -> long double {
              return value_of(load<Bits>(storage)); }};
  }
};

constexpr StoredTypeInfo boolean{
    "bool",
    1,
    0,
    0,
    [](const std::byte* storage, std::span<double> values) {
      for (size_t i = 0; i < values.size(); ++i) values[i] = storage[i] != std::byte{0};
    },
    [](const std::byte* storage) -> long double { return *storage != std::byte{0}; }};

// In the order of StoredType's enumerators.
constexpr std::array types{native<long double>("long double"),
                           native<double>("f64"),
                           native<float>("f32"),
                           Narrow<uint16_t, 11>::describe("f16", 0x1p-24),
                           Narrow<uint16_t, 8>::describe("bf16", 0x1p-126),
                           Narrow<uint8_t, 4, false>::describe("f8_e4m3", 0x1p-9),
                           Narrow<uint8_t, 3>::describe("f8_e5m2", 0x1p-16),
                           native<int8_t>("i8"),
                           native<int16_t>("i16"),
                           native<int32_t>("i32"),
                           native<int64_t>("i64"),
                           native<uint8_t>("u8"),
                           native<uint16_t>("u16"),
                           native<uint32_t>("u32"),
                           native<uint64_t>("u64"),
                           boolean};

}  // namespace

const StoredTypeInfo& info(StoredType type) { return types[size_t(type)]; }

std::optional<StoredType> integer_type(int64_t bytes, bool is_signed) {
  using enum StoredType;
  for (const StoredType type :
       is_signed ? std::array{i8, i16, i32, i64} : std::array{u8, u16, u32, u64}) {
    if (info(type).bytes == bytes) return type;
  }
  return {};
}

}  // namespace lockstep
