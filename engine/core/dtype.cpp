#include "engine/core/dtype.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/core/error.hpp"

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
          }};
}

// In the order of DType's enumerators.
constexpr std::array dtypes{describe<double>("f64", 53, -1022), describe<float>("f32", 24, -126),
                            describe<int32_t>("i32", 0, 0)};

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

}  // namespace lockstep
