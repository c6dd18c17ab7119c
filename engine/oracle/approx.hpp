#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace lockstep {

/// Devices may compute division, roots, exponentials and logarithms to 2 ulp, which is 4 roundoffs.
constexpr double function_roundings = 4;
/// Which addends are absorbed depends on the accumulator. No kernel may use one coarser than f32.
constexpr double accumulator_roundoff = 0x1p-24;

/// A float64 value, with the error that a correct low-precision evaluation of it would have.
///
/// References are written in this arithmetic, so each formula yields its own tolerance: every
/// operation carries its operands' errors forward to first order and adds its own rounding.
/// Errors are in units of the judged kernel's unit roundoff. A plain double is an exact operand.
struct Approx {
  double value = 0;
  double variance = 0;  ///< Square of the error scale, if roundings are independent.
  double bound = 0;     ///< The worst case, if they are not.
  double products = 0;  ///< How many products it adds up, if it comes straight from a Dot.

  Approx() = default;
  Approx(double exact) : value(exact) {}
  Approx(double number, double error_variance, double error_bound) : value(number) {
    // NaN and infinity must be reproduced as they are.
    if (!std::isfinite(number)) return;
    variance = error_variance;
    bound = error_bound;
  }
};

/// The result of an operation, given its derivative with respect to each operand.
[[gnu::always_inline]] inline Approx propagate(double value, double roundings, const Approx& a,
                                               double slope_a, const Approx& b = {},
                                               double slope_b = 0) {
  // A result below the normal range may be flushed to zero.
  const bool underflows = std::abs(value) < std::numeric_limits<float>::min();
  const double own = std::abs(value) * (underflows ? 1 / accumulator_roundoff : roundings);
  double variance = own * own;
  double bound = own;
  // Even an infinite slope adds nothing to an exact operand. Unlike !=, this test is one branch.
  if (!(a.bound <= 0)) {
    variance += slope_a * slope_a * a.variance;
    bound += std::abs(slope_a) * a.bound;
  }
  if (!(b.bound <= 0)) {
    variance += slope_b * slope_b * b.variance;
    bound += std::abs(slope_b) * b.bound;
  }
  return {value, variance, bound};
}

/// A constant, such as an attribute, that a kernel has to round before it can use it.
inline Approx rounded(double value) { return propagate(value, 1, {}, 0); }

// These are inlined, which keeps a formula's intermediate results in registers.

[[gnu::always_inline]] inline Approx operator-(const Approx& a) {
  return {-a.value, a.variance, a.bound};
}

[[gnu::always_inline]] inline Approx operator+(const Approx& a, const Approx& b) {
  return propagate(a.value + b.value, 1, a, 1, b, 1);
}

[[gnu::always_inline]] inline Approx operator-(const Approx& a, const Approx& b) { return a + -b; }

[[gnu::always_inline]] inline Approx operator*(const Approx& a, const Approx& b) {
  return propagate(a.value * b.value, 1, a, b.value, b, a.value);
}

[[gnu::always_inline]] inline Approx operator/(const Approx& a, const Approx& b) {
  const double quotient = a.value / b.value;
  return propagate(quotient, function_roundings, a, 1 / b.value, b, quotient / b.value);
}

[[gnu::always_inline]] inline Approx square(const Approx& a) {
  // Near zero the first-order term vanishes, and the square of the error is what remains.
  const double error = std::sqrt(a.variance) * accumulator_roundoff;
  return propagate(a.value * a.value, 1, a, 2 * (std::abs(a.value) + error));
}

[[gnu::always_inline]] inline Approx sqrt(const Approx& a) {
  const double root = std::sqrt(a.value);
  return propagate(root, function_roundings, a, 0.5 / root);
}

Approx exp(const Approx& a);
Approx log(const Approx& a);
Approx pow(const Approx& base, double exponent);
Approx cos(const Approx& a);
Approx erf(const Approx& a);
Approx tanh(const Approx& a);
/// Its own error is absolute, since kernels may compute it as a shifted tanh.
Approx sigmoid(const Approx& a);

/// A sum taken in any order. Allows for equal addends and for addends too small to register.
Approx sum(std::vector<Approx> terms);
/// The same bits, without the shortcut that spares `sum` most of a sort.
Approx plain_sum(std::vector<Approx> terms);

/// A sum of products of exact values, taken in any order. Unlike `sum` it keeps no terms.
struct Dot {
  double total = 0;
  double squares = 0;
  double magnitude = 0;
  double partial_squares = 0;
  // Integers could alias a shape, which would slow the references' loops.
  double count = 0;
  double nonzero = 0;

  void add(double term) {
    total += term;
    squares += term * term;
    magnitude += std::abs(term);
    partial_squares += total * total;
    count += 1;
    nonzero += term != 0 ? 1 : 0;
  }

  /// The result, if every rounding is taken to be independent.
  Approx independent_result() const {
    // Each addition rounds a partial sum. In a random order those are about as large as the terms'
    // norm and the total. Runs of one sign make them larger in the order given.
    return {total, std::max(count * (squares + total * total), partial_squares), count * magnitude};
  }

  /// Allows for terms that are all alike, and so repeat one rounding error.
  /// If each term is known to come about `repeats` times, it allows for that too.
  Approx result(double repeats = 1) const {
    Approx y = independent_result();
    if (y.bound == 0) return y;
    y.products = count;
    const double mean = total / nonzero;
    const double resolution = 2 * accumulator_roundoff * total;
    if (squares / nonzero - mean * mean < resolution * resolution) {
      y.variance += nonzero * (nonzero - 1) * total * total;
    } else {
      y.variance *= repeats;
    }
    return y;
  }
};

}  // namespace lockstep
