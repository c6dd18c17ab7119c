// The explanation that one type's bytes were read as another's, or in the other byte order.

#include <fmt/core.h>

#include <algorithm>

#include "harness/compare/signatures.hpp"

namespace lockstep::signatures {
namespace {

constexpr int64_t window = 1024;

struct Misreading {
  DType written;
  DType read;

  /// A type is misread as itself only in the other byte order.
  bool swapped() const { return written == read; }
};

std::vector<double> values_from(const ReadValues& read, const Shape& shape, int64_t first,
                                int64_t count) {
  std::vector<double> values(std::clamp<int64_t>(element_count(shape) - first, 0, count));
  if (!values.empty()) read(first, values);
  return values;
}

bool holds(DType dtype, double value) {
  if (!is_real(dtype)) return std::abs(value) <= INT32_MAX && value == std::trunc(value);
  return same_number(round_to(dtype, value), value);
}

/// What was written, if this misreading gave `actual`. Empty if it cannot have.
std::vector<double> undo(const Misreading& way, const std::vector<double>& actual) {
  if (!std::ranges::all_of(actual, [&](double value) { return holds(way.read, value); })) return {};
  const size_t width = info(way.written).bytes;
  std::vector<std::byte> bytes(actual.size() * info(way.read).bytes);
  info(way.read).encode(actual, bytes.data());
  std::vector<double> written(bytes.size() / width);
  for (size_t i = 0; way.swapped() && i < written.size(); ++i) {
    std::ranges::reverse(std::span(bytes).subspan(i * width, width));
  }
  info(way.written).decode(bytes.data(), written);
  return written;
}

/// The share of the sizeable expected values that `others` come near. The limit is loose, since the
/// values may have been rounded to 8 bits, and a wrong reading is nowhere near.
double agreement(const std::vector<double>& expected, const std::vector<double>& others) {
  const size_t count = std::min(expected.size(), others.size());
  std::vector<double> sizes;
  for (size_t i = 0; i < count; ++i) {
    if (std::isfinite(expected[i]) && expected[i] != 0) sizes.push_back(std::abs(expected[i]));
  }
  const double typical = median(sizes);
  double judged = 0;
  double near = 0;
  for (size_t i = 0; i < count && typical > 0; ++i) {
    if (!std::isfinite(expected[i]) || std::abs(expected[i]) < typical / 2) continue;
    judged += 1;
    near += std::abs(others[i] - expected[i]) <= 0.03 * std::abs(expected[i]);
  }
  return judged < 3 ? 0 : near / judged;
}

/// NumPy has no bf16, so people save its bits as integers.
Finding saved_as_bits(const std::vector<double>& floats, const std::vector<double>& integers,
                      std::string_view side) {
  std::vector<uint16_t> bits;
  for (const double value : integers) {
    if (!holds(DType::i32, value) || value < INT16_MIN || value > UINT16_MAX) return {};
    bits.push_back(uint16_t(int32_t(value)));
  }
  for (const DType dtype : {DType::bf16, DType::f16}) {
    std::vector<double> decoded(bits.size());
    info(dtype).decode(bits.data(), decoded);
    if (agreement(floats, decoded) < 0.85) continue;
    return Diagnosis{Cause::reinterpreted,
                     fmt::format("the {} values are the other side's in {}, read as integers", side,
                                 info(dtype).name),
                     "convert them to f32 before saving, or save them as safetensors"};
  }
  return {};
}

}  // namespace

Finding reinterpreted(const Sample& sample) {
  using enum DType;
  const Evidence& evidence = sample.evidence;
  const int64_t first = sample.wrong.empty() ? 0 : sample.wrong[0].index / 4 * 4;
  const auto expected = values_from(evidence.expected, evidence.shape, first, window);
  const auto actual_from = [&](int64_t start, int64_t count) {
    return values_from(evidence.actual, evidence.actual_shape, start, count);
  };
  const auto actual = actual_from(first, window);
  if (agreement(expected, actual) > 0.5) return {};
  if (Finding found = saved_as_bits(expected, actual, "actual")) return found;
  if (Finding found = saved_as_bits(actual, expected, "expected")) return found;
  static const std::vector<Misreading> misreadings{
      {f32, f32},  {f64, f64},  {f16, f16}, {bf16, bf16}, {i32, i32},
      {f16, f32},  {bf16, f32}, {f32, f16}, {f32, bf16},  {f16, bf16},
      {bf16, f16}, {f64, f32},  {f32, f64}, {f32, i32},   {i32, f32}};
  for (const Misreading way : misreadings) {
    const auto in_read_units = [&](int64_t count) {
      return count * int64_t(info(way.written).bytes) / int64_t(info(way.read).bytes);
    };
    const auto written = undo(way, actual_from(in_read_units(first), in_read_units(window)));
    // Not all: where the wrong reading was a NaN, its bits are lost.
    if (agreement(expected, written) < 0.85) continue;
    if (way.swapped()) {
      return Diagnosis{Cause::reinterpreted,
                       fmt::format("the values are the expected {} ones with their bytes reversed",
                                   info(way.written).name),
                       "compare the byte order that is written with the one that is read"};
    }
    return Diagnosis{Cause::reinterpreted,
                     fmt::format("the bytes are those of the expected values in {}, read as {}",
                                 info(way.written).name, info(way.read).name),
                     "look for a view or a pointer cast where a conversion is needed"};
  }
  return {};
}

}  // namespace lockstep::signatures
