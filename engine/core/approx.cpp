#include "engine/core/approx.hpp"

#include <algorithm>
#include <limits>
#include <numbers>

namespace lockstep {
namespace {

// Devices may compute division, roots, exponentials and logarithms to 2 ulp, which is 4 roundoffs.
constexpr double function_roundings = 4;
// Which addends are absorbed depends on the accumulator. No kernel may use one coarser than f32.
constexpr double accumulator_roundoff = 0x1p-24;

/// The result of an operation, given its derivative with respect to each operand.
Approx propagate(double value, double roundings, const Approx& a, double slope_a,
                 const Approx& b = {}, double slope_b = 0) {
  // A result below the normal range may be flushed to zero.
  const bool underflows = std::abs(value) < std::numeric_limits<float>::min();
  const double own = std::abs(value) * (underflows ? 1 / accumulator_roundoff : roundings);
  double variance = own * own;
  double bound = own;
  const auto inherit = [&](const Approx& operand, double slope) {
    if (operand.bound == 0) return;  // even an infinite slope adds nothing to an exact operand
    variance += slope * slope * operand.variance;
    bound += std::abs(slope) * operand.bound;
  };
  inherit(a, slope_a);
  inherit(b, slope_b);
  return {value, variance, bound};
}

/// The variance that sorted `terms` add to their sum because their errors share a sign.
double coherent_variance(const std::vector<Approx>& terms, double partial_sum) {
  const double resolution = 2 * accumulator_roundoff * partial_sum;
  // Addends that differ by less than the partial sum can resolve are rounded as if equal.
  const bool all_alike =
      terms[terms.size() * 3 / 4].value - terms[terms.size() / 4].value < resolution &&
      std::abs(terms[terms.size() / 2].value) > resolution;
  double variance = 0;
  double absorbed = 0;
  for (size_t begin = 0, end = 0; begin < terms.size(); begin = end) {
    const Approx& term = terms[begin];
    while (end < terms.size() && terms[end].value == term.value) ++end;
    const auto repeats = double(end - begin);
    variance += repeats * (repeats - 1) * term.variance;
    if (std::abs(term.value) <= resolution) {
      absorbed += repeats * std::abs(term.value) / accumulator_roundoff;
    } else {
      const double alike = all_alike ? double(terms.size()) : repeats;
      variance += repeats * (alike - 1) * partial_sum * partial_sum;
    }
  }
  return variance + absorbed * absorbed;
}

}  // namespace

Approx::Approx(double number, double error_variance, double error_bound) : value(number) {
  // NaN and infinity must be reproduced as they are.
  if (!std::isfinite(number)) return;
  variance = error_variance;
  bound = error_bound;
}

Approx rounded(double value) { return propagate(value, 1, {}, 0); }

Approx operator-(const Approx& a) { return {-a.value, a.variance, a.bound}; }

Approx operator+(const Approx& a, const Approx& b) {
  return propagate(a.value + b.value, 1, a, 1, b, 1);
}

Approx operator-(const Approx& a, const Approx& b) { return a + -b; }

Approx operator*(const Approx& a, const Approx& b) {
  return propagate(a.value * b.value, 1, a, b.value, b, a.value);
}

Approx operator/(const Approx& a, const Approx& b) {
  const double quotient = a.value / b.value;
  return propagate(quotient, function_roundings, a, 1 / b.value, b, quotient / b.value);
}

Approx square(const Approx& a) {
  // Near zero the first-order term vanishes, and the square of the error is what remains.
  const double error = std::sqrt(a.variance) * accumulator_roundoff;
  return propagate(a.value * a.value, 1, a, 2 * (std::abs(a.value) + error));
}

Approx sqrt(const Approx& a) {
  const double root = std::sqrt(a.value);
  return propagate(root, function_roundings, a, 0.5 / root);
}

Approx exp(const Approx& a) {
  const double power = std::exp(a.value);
  return propagate(power, function_roundings, a, power);
}

Approx log(const Approx& a) {
  return propagate(std::log(a.value), function_roundings, a, 1 / a.value);
}

Approx pow(const Approx& base, double exponent) {
  return propagate(std::pow(base.value, exponent), function_roundings, base,
                   exponent * std::pow(base.value, exponent - 1));
}

Approx cos(const Approx& a) {
  // Near its zeros the reduction of the argument decides, so the error is absolute.
  const Approx carried = propagate(std::cos(a.value), 0, a, std::sin(a.value));
  return {carried.value, carried.variance + function_roundings * function_roundings,
          carried.bound + function_roundings};
}

Approx erf(const Approx& a) {
  return propagate(std::erf(a.value), function_roundings, a,
                   2 * std::numbers::inv_sqrtpi * std::exp(-a.value * a.value));
}

Approx tanh(const Approx& a) {
  const double value = std::tanh(a.value);
  return propagate(value, function_roundings, a, 1 - value * value);
}

Approx sigmoid(const Approx& a) {
  const double value = 1 / (1 + std::exp(-a.value));
  const Approx carried = propagate(value, 0, a, value * (1 - value));
  return {value, carried.variance + function_roundings * function_roundings,
          carried.bound + function_roundings};
}

Approx Dot::result(double repeats) const {
  Approx total = independent_result();
  if (total.bound == 0) return total;
  total.products = count_;
  const double mean = total_ / nonzero_;
  const double resolution = 2 * accumulator_roundoff * total_;
  if (squares_ / nonzero_ - mean * mean < resolution * resolution) {
    total.variance += nonzero_ * (nonzero_ - 1) * total_ * total_;
  } else {
    total.variance *= repeats;
  }
  return total;
}

Approx Dot::independent_result() const {
  // Each addition rounds a partial sum. In a random order those are about as large as the terms'
  // norm and the total. Runs of one sign make them larger in the order given.
  const double variance = std::max(count_ * (squares_ + total_ * total_), partial_squares_);
  return {total_, variance, count_ * magnitude_};
}

Approx sum(std::vector<Approx> terms) {
  Dot additions;
  double variance = 0;
  double bound = 0;
  for (const Approx& term : terms) {
    additions.add(term.value);
    variance += term.variance;
    bound += term.bound;
  }
  const Approx total = additions.independent_result();
  if (terms.empty() || !std::isfinite(total.value)) return total;
  const double partial_sum = std::sqrt(total.variance / double(terms.size()));
  std::ranges::sort(terms, {}, &Approx::value);
  return {total.value, total.variance + variance + coherent_variance(terms, partial_sum),
          total.bound + bound};
}

}  // namespace lockstep
