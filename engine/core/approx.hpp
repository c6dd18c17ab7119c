#pragma once

#include <cmath>
#include <vector>

namespace lockstep {

/// A float64 value, with the error that an honest low-precision evaluation of it would have.
///
/// References are written in this arithmetic, so each formula yields its own allowance: every
/// operation carries its operands' errors forward to first order and adds its own rounding.
/// Errors are in units of the judged kernel's unit roundoff. A plain double is an exact operand.
struct Approx {
  double value = 0;
  double variance = 0;  ///< Square of the error scale, if roundings are independent.
  double bound = 0;     ///< The worst case, if they are not.
  double products = 0;  ///< How many products it adds up, if it comes straight from a Dot.

  Approx() = default;
  Approx(double exact) : value(exact) {}
  Approx(double number, double error_variance, double error_bound);
};

/// A constant, such as an attribute, that a kernel has to round before it can use it.
Approx rounded(double value);

Approx operator-(const Approx& a);
Approx operator+(const Approx& a, const Approx& b);
Approx operator-(const Approx& a, const Approx& b);
Approx operator*(const Approx& a, const Approx& b);
Approx operator/(const Approx& a, const Approx& b);
Approx square(const Approx& a);
Approx sqrt(const Approx& a);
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

/// A sum of products of exact values, taken in any order. Unlike `sum` it keeps no terms.
class Dot {
 public:
  void add(double term) {
    total_ += term;
    squares_ += term * term;
    magnitude_ += std::abs(term);
    partial_squares_ += total_ * total_;
    count_ += 1;
    nonzero_ += term != 0 ? 1 : 0;
  }
  /// Allows for terms that are all alike, and so repeat one rounding error.
  /// If each term is known to come about `repeats` times, it allows for that too.
  Approx result(double repeats = 1) const;
  /// The same, if every rounding is taken to be independent.
  Approx independent_result() const;

 private:
  double total_ = 0;
  double squares_ = 0;
  double magnitude_ = 0;
  double partial_squares_ = 0;
  // Integers could alias a shape, which would slow the references' loops.
  double count_ = 0;
  double nonzero_ = 0;
};

}  // namespace lockstep
