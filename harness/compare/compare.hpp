// Judges a tensor against the oracle. docs/tolerances.md derives the rules.
#pragma once

#include <string>
#include <vector>

#include "engine/core/kernel.hpp"
#include "engine/core/op.hpp"
#include "harness/compare/diagnose.hpp"

namespace lockstep {

/// Which model of rounding errors the inputs admit.
enum class Regime : uint8_t {
  independent,  ///< Roundings are unrelated: the statistical rules apply.
  correlated,   ///< Constant, sorted or wide-range inputs: only the worst-case bound holds.
  exact,        ///< Small integers: no sum rounds at all.
  envelope,     ///< The scale is the spread of disturbed oracle runs.
};

/// The roundoff at which the float64 reference is held to its goldens. It leaves room for another
/// machine's maths library or another order of summation, and is still 2^24 times finer than f32.
constexpr double golden_roundoff = 0x1p-48;

struct Comparison {
  /// The largest share of its tolerance that any rule used. Infinite if there was no tolerance.
  double used = 0;
  std::string finding;  ///< What is wrong, if anything is.
  Shape worst;          ///< The position of the element that is furthest out.
  double expected = 0;
  double actual = 0;
  double worst_used = 0;
  Diagnosis diagnosis;  ///< If it failed.
  /// It passed, but earned nothing: every element is NaN, or the tolerance is so large that zeros
  /// would pass in place of an answer that is not zero.
  bool vacuous = false;
  // If it failed: the elements outside their tolerance, and the largest finite error among them.
  std::string places;
  double largest_error = 0;

  bool passed() const { return used <= 1; }
  /// The finding and the worst element, as lines of a report.
  std::vector<std::string> explain(std::string_view tensor_name) const;
};

/// `roundoff` is the unit of the errors in `expected`: that of the kernel's accumulator.
Comparison compare(const Expected& expected, const Tensor& actual, double roundoff, Regime regime);

/// How many of its scales an element may be out.
double limit_of(Regime regime);

struct DeclaredErrors;

/// Judges a kernel's output under the numerics that it declares.
Comparison compare(const Expected& expected, const Tensor& actual, const DeclaredErrors& declared,
                   Regime regime);

}  // namespace lockstep
