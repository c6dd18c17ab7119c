#include "harness/diff/tolerance.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

constexpr double element_over_norm = 4;
constexpr double most_widening = 32;
constexpr double widest_norm = 1.0 / 16;

struct Arithmetic {
  double norm;    ///< The relative error in norm of a correct result.
  double growth;  ///< How much one layer may magnify the error that it is given.
};

/// f32 and f64 have room for long sums. Narrower types sum in f32, and round only a few times.
Arithmetic arithmetic_of(int bits) {
  if (bits > 24) return {0x1p-40, 8};
  if (bits == 24) return {0x1p-16, 8};
  return {4 * std::ldexp(1.0, -std::max(bits, 8)), 4};
}

}  // namespace

std::optional<Tolerance> Tolerances::fixed(ElementType expected, ElementType actual) const {
  if (overrides_.exact) return Tolerance{.basis = "--exact"};
  const double atol = overrides_.atol.value_or(0);
  // A relative tolerance would let a large index be off by one.
  if (!is_float(expected) || !is_float(actual)) {
    return Tolerance{.basis = "integers", .absolute = atol};
  }
  if (!overrides_.rtol && !overrides_.atol) return {};
  return Tolerance{
      .basis = "--rtol and --atol", .element = overrides_.rtol.value_or(0), .absolute = atol};
}

Tolerance Tolerances::derived(ElementType narrower, bool probabilities) const {
  const ElementInfo& stored = info(narrower);
  const std::optional<Precision>& declared = overrides_.precision;
  const Arithmetic arithmetic = arithmetic_of(declared ? declared->bits() : stored.precision);
  // Whatever the arithmetic, each side rounds as it stores.
  const double storing = 2 * std::ldexp(1.0, -stored.precision);
  const double norm = std::max(arithmetic.norm, storing);
  const double element = std::max(element_over_norm * arithmetic.norm, storing);
  Tolerance tolerance{.basis = std::string(stored.name),
                      .norm = norm,
                      .element = element,
                      .underflow = stored.smallest};
  if (declared && declared->name() != stored.name) {
    tolerance.basis = fmt::format("{} stored as {}", declared->name(), stored.name);
    if (declared->storage == DType::f16) {
      tolerance.underflow = std::max(stored.smallest, info(ElementType::f16).smallest);
    }
  }
  const auto earlier = earlier_.find(tolerance.basis);
  if (earlier == earlier_.end() || storing > arithmetic.norm) return tolerance;
  // Without a ceiling, an error that doubles in each layer would never be reported.
  const double ceiling = std::clamp(widest_norm / norm, 1.0, most_widening);
  // A softmax turns its logits' absolute errors into relative ones of up to twice that size.
  const double logits = probabilities ? earlier->second.absolute : 0;
  const double grown_norm = std::max(arithmetic.growth * earlier->second.norm, norm + logits);
  const double grown_element =
      std::max(arithmetic.growth * earlier->second.element, element + 2 * logits);
  tolerance.norm = std::min(grown_norm, ceiling * norm);
  tolerance.element = std::min(grown_element, 2 * ceiling * element);
  tolerance.widened = tolerance.norm > norm || tolerance.element > element;
  tolerance.at_ceiling = grown_norm > ceiling * norm;
  return tolerance;
}

void Tolerances::record_pass(const Tolerance& tolerance, const PairErrors& errors) {
  // What underflow cost a tiny tensor is no measure of the network's error.
  if (!tolerance.norm || errors.norm > *tolerance.norm || errors.element > tolerance.element) {
    return;
  }
  PairErrors& earlier = earlier_[tolerance.basis];
  earlier = {std::max(earlier.norm, errors.norm), std::max(earlier.element, errors.element),
             errors.absolute};
}

}  // namespace lockstep
