#include "harness/diff/whole_numbers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <bitset>
#include <cmath>
#include <string>
#include <vector>

#include "engine/base/hash.hpp"
#include "harness/diff/causes/samples.hpp"
#include "harness/diff/element_reader.hpp"
#include "harness/diff/slice_rules.hpp"

namespace lockstep {
namespace {

/// Floats are whole by chance at most once in 2 to this power.
constexpr int convincing_bits = 16;

/// The precision of the type that a side's values come from. 16-bit ones are often saved as f32.
int bits_in_use(const DumpTensor& tensor, int at_least) {
  const DType seen = causes::apparent_type(ElementReader(tensor).load(0));
  return std::max(at_least, int(std::lround(-std::log2(unit_roundoff(seen)))));
}

/// A slice, for as long as both sides of it are whole.
class WholeSlice {
 public:
  bool is_whole() const { return whole_; }

  void add(int64_t index, const std::array<double, 2>& values, const std::array<int, 2>& bits) {
    const auto [expected, actual] = values;
    if (!std::isfinite(actual - expected)) return;
    whole_ = expected == std::trunc(expected) && actual == std::trunc(actual);
    if (!whole_) return;
    largest_ = std::max(largest_, std::abs(expected));
    const std::array<int64_t, 2> placed{index, std::bit_cast<int64_t>(expected + 0.0)};
    hash_.add(std::as_bytes(std::span(placed)));
    for (const size_t side : {0, 1}) {
      const double size = std::abs(values[side]);
      if (size == 0) continue;
      // A value that recurs is one coincidence, unless it has come from nothing each time.
      const auto slot = size_t(std::fmod(size, slots));
      if (seen_[side][slot] && expected != 0) continue;
      seen_[side].set(slot);
      zero_bits_ += std::max(0, bits[side] - 1 - std::ilogb(size));
    }
    if (std::max(std::abs(expected), std::abs(actual)) >
        std::ldexp(1.0, std::min(bits[0], bits[1]))) {
      any_rounded_ = true;
      return;
    }
    ++exact_;
    if (actual == expected) return;
    if (wrong_++ == 0) first_ = {index, expected, actual, 0};
    one_step_ = one_step_ && actual - expected == first_.actual - first_.expected;
  }

  /// Where the type has rounded large values, a few small ones may have been computed from such.
  bool is_wrong() const {
    return whole_ && zero_bits_ >= convincing_bits && wrong_ > (any_rounded_ ? exact_ / 2 : 0);
  }

  /// For a slice that was given one tensor as both sides.
  std::optional<WholeSliceHash> hashed(int64_t axis, int64_t index, int bits) const {
    if (!whole_ || largest_ >= std::ldexp(1.0, bits)) return {};
    return WholeSliceHash{axis, index, hash_.value(), zero_bits_ / 2};
  }

  WrongWholeNumbers describe(const std::string& place, const Shape& shape) const {
    const std::string finding =
        fmt::format("{} holds whole numbers, and {} of them", place, wrong_);
    const double step = first_.actual - first_.expected;
    return {wrong_,
            {position_of(first_.index, shape), first_.expected, first_.actual, HUGE_VAL},
            one_step_ && wrong_ > 1
                ? Diagnosis{Cause::offset, fmt::format("{} are off by {:+}", finding, step),
                            "if they are ids, compare where each side starts to count, and whether "
                            "it counts a background class"}
                : Diagnosis{Cause::unknown, finding + (wrong_ > 1 ? " differ" : " differs"), ""}};
  }

 private:
  static constexpr int slots = 256;

  bool whole_ = true;
  std::array<std::bitset<slots>, 2> seen_;
  int64_t zero_bits_ =
      0;  ///< Those behind the point, each of which chance would set half the time.
  int64_t exact_ = 0;
  int64_t wrong_ = 0;
  bool any_rounded_ = false;
  bool one_step_ = true;
  ElementPair first_{};
  double largest_ = 0;  ///< These two are of the expected side.
  Hash hash_;
};

/// Element `i` lies in slice `i / stride % count`.
std::vector<WholeSlice> whole_slices(const DumpTensor& expected, const DumpTensor& actual,
                                     const std::array<int, 2>& bits, int64_t count,
                                     int64_t stride) {
  std::vector<WholeSlice> slices(count);
  ElementReader x(expected);
  ElementReader y(actual);
  const int64_t total = expected.count();
  // The first value of most slices has a fraction, so little of the tensor is read.
  for (int64_t run = 0, left = count; run * stride < total && left > 0; ++run) {
    WholeSlice& slice = slices[run % count];
    for (int64_t i = run * stride; i < (run + 1) * stride && slice.is_whole(); ++i) {
      slice.add(i, {x[i], y[i]}, bits);
      left -= !slice.is_whole();
    }
  }
  return slices;
}

bool is_short_axis(int64_t length) { return length >= 2 && length <= most_columns; }

}  // namespace

std::optional<WrongWholeNumbers> find_wrong_whole_numbers(const DumpTensor& expected,
                                                          const DumpTensor& actual, int bits) {
  const Shape& shape = expected.shape;
  const int64_t total = expected.count();
  const std::array side_bits{bits_in_use(expected, bits), bits_in_use(actual, bits)};
  const auto search = [&](int64_t count, int64_t stride) {
    return whole_slices(expected, actual, side_bits, count, stride);
  };
  if (const WholeSlice all = search(1, total)[0]; all.is_wrong()) return all.describe("it", shape);
  const Shape strides = strides_of(shape);
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (!is_short_axis(shape[axis])) continue;
    const std::vector<WholeSlice> slices = search(shape[axis], strides[axis]);
    const auto wrong = std::ranges::find_if(slices, &WholeSlice::is_wrong);
    if (wrong == slices.end()) continue;
    return wrong->describe(fmt::format("slice {} along axis {}", wrong - slices.begin(), axis),
                           shape);
  }
  return {};
}

std::vector<WholeSliceHash> hash_whole_slices(const DumpTensor& tensor, int bits) {
  const int used = bits_in_use(tensor, bits);
  std::vector<WholeSliceHash> hashes;
  const auto add = [&](int64_t axis, int64_t count, int64_t stride) {
    const std::vector<WholeSlice> slices =
        whole_slices(tensor, tensor, {used, used}, count, stride);
    for (int64_t i = 0; i < count; ++i) {
      if (const auto hash = slices[i].hashed(axis, i, used)) hashes.push_back(*hash);
    }
  };
  add(-1, 1, tensor.count());
  const Shape strides = strides_of(tensor.shape);
  for (int64_t axis = std::ssize(strides); axis-- > 0;) {
    if (is_short_axis(tensor.shape[axis])) add(axis, tensor.shape[axis], strides[axis]);
  }
  return hashes;
}

std::optional<Diagnosis> find_wrong_whole_numbers(std::span<const WholeSliceHash> expected,
                                                  std::span<const WholeSliceHash> actual) {
  for (const WholeSliceHash& stored : expected) {
    const auto differs = [&](const WholeSliceHash& found) {
      return found.axis == stored.axis && found.index == stored.index &&
             found.hash != stored.hash && found.zero_bits + stored.zero_bits >= convincing_bits;
    };
    if (std::ranges::none_of(actual, differs)) continue;
    const std::string place =
        stored.axis < 0 ? "it" : fmt::format("slice {} along axis {}", stored.index, stored.axis);
    return Diagnosis{Cause::unknown, place + " holds whole numbers, and some of them differ", ""};
  }
  return {};
}

}  // namespace lockstep
