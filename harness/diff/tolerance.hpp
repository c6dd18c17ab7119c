// How far two dumps of one tensor may rightly differ. docs/diff.md gives the reasons.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "engine/core/element_type.hpp"

namespace lockstep {

/// What the user asked for instead of the default.
struct ToleranceOverrides {
  std::optional<Precision> precision;
  std::optional<double> rtol;
  std::optional<double> atol;
  bool exact = false;
};

struct Tolerance {
  /// What it follows: "f32", "tf32", "integers", "whole numbers", "--exact", "--rtol and --atol".
  std::string basis;
  /// The largest error in norm, relative to the tensor's. Without one, only single elements are
  /// judged, and their tolerance is `absolute + element * |expected|`.
  std::optional<double> norm;
  /// The largest error of one element, relative to its value or to the tensor's root mean square.
  double element = 0;
  double absolute = 0;
  /// What the storage type can lose of a tiny value.
  double underflow = 0;
  bool widened = false;     ///< By the errors of earlier tensors.
  bool at_ceiling = false;  ///< They would have widened it further.
};

/// Those of a tensor that passed.
struct PairErrors {
  double norm = 0;      ///< In the unit of `Tolerance::norm`.
  double element = 0;   ///< In that of `Tolerance::element`.
  double absolute = 0;  ///< The largest, leaving out a mask's fillers.
};

/// Chooses each tensor's tolerance. Errors grow with depth, so it learns from those that passed.
class Tolerances {
 public:
  explicit Tolerances(const ToleranceOverrides& overrides) : overrides_(overrides) {}

  /// The tolerance of a pair of types, if it does not depend on the values.
  std::optional<Tolerance> fixed(ElementType expected, ElementType actual) const;
  /// Otherwise, the tolerance of the narrower type.
  Tolerance derived(ElementType narrower, bool probabilities = false) const;
  const std::optional<Precision>& declared() const { return overrides_.precision; }

  void record_pass(const Tolerance& tolerance, const PairErrors& errors);

 private:
  ToleranceOverrides overrides_;
  /// By basis: the largest relative errors so far, and the last tensor's absolute one.
  std::map<std::string, PairErrors> earlier_;
};

}  // namespace lockstep
