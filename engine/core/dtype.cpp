#include "engine/core/dtype.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>

#include "engine/base/error.hpp"
#include "engine/base/text.hpp"

namespace lockstep {
namespace {

template <class T>
constexpr DTypeInfo describe(std::string_view name, int precision, int min_exponent) {
  return {name,
          sizeof(T),
          precision,
          min_exponent,
          [](std::span<const double> values, void* storage) {
            std::copy(values.begin(), values.end(), static_cast<T*>(storage));
          },
          [](const void* storage, std::span<double> values) {
            std::copy_n(static_cast<const T*>(storage), values.size(), values.begin());
          },
          [](std::span<double> values) {
            for (double& value : values) value = T(value);
          },
          [](double value) { return double(T(value)); }};
}

/// An IEEE 754 format of 16 bits. It rounds once, from the double, with ties to even.
template <int precision, int min_exponent>
struct Half {
  static constexpr int unit = 1 << (precision - 1);
  static constexpr int infinity = 0x8000 - unit;
  static constexpr double overflow = power_of_two(2 - min_exponent);

  /// A power of two whose last place is that of this format's numbers around `size`.
  static double anchor_for(double size) {
    constexpr uint64_t exponent_bits = uint64_t{0x7FF} << 52;
    const auto binade = std::bit_cast<double>(std::bit_cast<uint64_t>(size) & exponent_bits);
    return std::max(binade, power_of_two(min_exponent)) * power_of_two(53 - precision);
  }

  static uint16_t encode(double value) {
    const double size = std::min(std::abs(value), overflow);
    const double anchor = anchor_for(size);
    // The addition rounds, and leaves the significand in the low bits. One that rounded up to the
    // next power of two carries into the exponent.
    const auto sum = std::bit_cast<uint64_t>(size + anchor);
    const uint64_t exponent = (sum >> 52) - uint64_t(1023 + min_exponent + 53 - precision);
    const uint64_t sign = std::bit_cast<uint64_t>(value) >> 63 << 15;
    const auto bits = uint16_t(sign | (exponent * unit + sum));
    return std::isnan(value) ? 0x7FFF : bits;
  }

  static double decode(uint16_t bits) {
    const int magnitude = bits & 0x7FFF;
    if (magnitude > infinity) return std::nan("");
    const int above_min = std::max(magnitude / unit - 1, 0);
    const double value = magnitude == infinity
                             ? HUGE_VAL
                             : (magnitude - above_min * unit) *
                                   power_of_two(min_exponent + above_min + 1 - precision);
    return bits & 0x8000 ? -value : value;
  }

  static double round(double value) {
    const double size = std::min(std::abs(value), overflow);
    const double anchor = anchor_for(size);
    const double rounded = size + anchor - anchor;
    const double result = std::copysign(rounded < overflow ? rounded : HUGE_VAL, value);
    return std::isnan(value) ? std::nan("") : result;
  }

  static constexpr DTypeInfo describe(std::string_view name) {
    return {name,
            sizeof(uint16_t),
            precision,
            min_exponent,
            [](std::span<const double> values, void* storage) {
              auto* bits = static_cast<uint16_t*>(storage);
              for (size_t i = 0; i < values.size(); ++i) bits[i] = encode(values[i]);
            },
            [](const void* storage, std::span<double> values) {
              static const std::vector<float> table = [] {
                std::vector<float> all(1 << 16);
                for (size_t bits = 0; bits < all.size(); ++bits) all[bits] = float(decode(bits));
                return all;
              }();
              const auto* bits = static_cast<const uint16_t*>(storage);
              for (size_t i = 0; i < values.size(); ++i) values[i] = table[bits[i]];
            },
            [](std::span<double> values) {
              for (double& value : values) value = round(value);
            },
            round};
  }
};

// In the order of DType's enumerators.
constexpr std::array dtypes{describe<double>("f64", 53, -1022), describe<float>("f32", 24, -126),
                            describe<int32_t>("i32", 0, 0), Half<11, -14>::describe("f16"),
                            Half<8, -126>::describe("bf16")};

}  // namespace

const DTypeInfo& info(DType dtype) { return dtypes[size_t(dtype)]; }

DType parse_dtype(std::string_view name) {
  for (size_t i = 0; i < dtypes.size(); ++i) {
    if (dtypes[i].name == name) return DType(i);
  }
  fail("unknown element type '{}'", name);
}

double unit_roundoff(DType dtype) {
  return is_real(dtype) ? std::ldexp(1.0, -info(dtype).precision) : 0;
}

Precision parse_precision(std::string_view name) {
  using enum DType;
  static const std::map<std::string_view, Precision> spellings{
      {"f32", {f32}},       {"fp32", {f32}},       {"float32", {f32}}, {"f16", {f16}},
      {"fp16", {f16}},      {"float16", {f16}},    {"half", {f16}},    {"bf16", {bf16}},
      {"bfloat16", {bf16}}, {"tf32", {f32, true}}, {"f64", {f64}},     {"fp64", {f64}},
      {"float64", {f64}}};
  const auto found = spellings.find(name);
  if (found != spellings.end()) return found->second;
  throw InputError(unknown_name("precision", name, {"f32", "f16", "bf16", "tf32", "f64"}));
}

}  // namespace lockstep
