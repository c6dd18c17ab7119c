// Judges tokens, channels and columns by their own size. docs/diff-rules.md gives the reasons.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "harness/diff/slices.hpp"
#include "harness/diff/tolerance.hpp"

namespace lockstep {

/// A slice that is off by this much of its own size has lost its meaning.
inline constexpr double gross_error = 0.25;
/// Up to this many slices may be unlike things side by side, and more are a layer's channels.
inline constexpr int64_t most_columns = 64;

struct WrongSlice {
  size_t axis = 0;
  int64_t index = 0;
  double error = 0;    ///< In norm, relative to the slice.
  std::string place;   ///< "slice 4 along axis 2"
  int64_t others = 0;  ///< Along that axis, that are wrong too.

  bool centred = false;  ///< The error is that of the values less their mean.

  /// "slice 4 along axis 2 is off by 50% of its own size"
  std::string describe() const;
};

/// An error that is one constant in each slice along an axis, as a missing bias gives.
struct SliceOffsets {
  size_t axis = 0;
  double error = 0;  ///< In norm, relative to the tensor.
};

/// How much a wrong slice that rounding can explain still counts for, in rising order.
enum class Suspicion : uint8_t {
  none,
  shut_channel,  ///< One of a few, among many, that an activation has all but shut.
  unsettled,     ///< It is a fault if no later tensor says otherwise.
  fault,         ///< An eighth of its axis is grossly wrong, which rounding does not do.
};

struct SliceFindings {
  /// Of those that are not far smaller than their neighbours, right or wrong.
  std::optional<WrongSlice> worst;
  /// One that is wrong but far smaller, or that is off by half and yet within the tolerance.
  std::optional<WrongSlice> faint;
  Suspicion suspicion = Suspicion::none;
  double largest = 0;  ///< The relative error of any slice, however small it is.
  std::optional<SliceOffsets> offsets;
};

/// `scale` is the tensor's root mean square. If it was summed in Fortran's order, `reversed` is
/// true.
SliceFindings judge_slices(std::span<const Slicing> slicings, const Shape& shape, bool reversed,
                           double scale, const Tolerance& tolerance, bool result);

}  // namespace lockstep
