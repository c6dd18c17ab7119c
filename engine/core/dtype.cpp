#include "engine/core/dtype.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>

#include "engine/core/error.hpp"
#include "engine/core/text.hpp"

namespace lockstep {
namespace {

// These two do what ldexp and ilogb do for normal numbers, several times faster.
double power_of_two(int exponent) { return std::bit_cast<double>(uint64_t(exponent + 1023) << 52); }
int exponent_of(double value) { return int(std::bit_cast<uint64_t>(value) >> 52 & 0x7FF) - 1023; }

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
          }};
}

/// An IEEE 754 format of 16 bits. It rounds once, from the double, with ties to even.
template <int precision, int min_exponent>
struct Half {
  static constexpr int unit = 1 << (precision - 1);
  static constexpr int infinity = 0x8000 - unit;

  static uint16_t encode(double value) {
    if (std::isnan(value)) return 0x7FFF;
    const int sign = std::signbit(value) ? 0x8000 : 0;
    const int exponent = std::clamp(exponent_of(value), min_exponent, 2 - min_exponent);
    const double significand = std::rint(std::abs(value) * power_of_two(precision - 1 - exponent));
    // A significand that rounded up to the next power of two carries into the exponent.
    return uint16_t(
        sign | int(std::min<double>((exponent - min_exponent) * unit + significand, infinity)));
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

  static constexpr DTypeInfo describe(std::string_view name) {
    return {name,
            sizeof(uint16_t),
            precision,
            min_exponent,
            [](std::span<const double> values, void* storage) {
              std::ranges::transform(values, static_cast<uint16_t*>(storage), encode);
            },
            [](const void* storage, std::span<double> values) {
              std::ranges::transform(
                  std::span(static_cast<const uint16_t*>(storage), values.size()), values.begin(),
                  decode);
            }};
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

double round_to(DType dtype, double value) {
  alignas(double) std::array<std::byte, sizeof(double)> storage{};
  info(dtype).encode({&value, 1}, storage.data());
  info(dtype).decode(storage.data(), {&value, 1});
  return value;
}

double half_ulp(DType dtype, double value) {
  if (!is_real(dtype)) return 0;
  const DTypeInfo& type = info(dtype);
  return power_of_two(std::max(exponent_of(value), type.min_exponent)) *
         power_of_two(-type.precision);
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
