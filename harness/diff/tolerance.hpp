// How far two dumps of one tensor may rightly differ. docs/diff-rules.md gives the reasons.
#pragma once

#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <utility>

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
  std::string arithmetic;  ///< Tensors inherit error from those with the same, however stored.
  /// The largest error in norm, relative to the tensor's. Without one, only single elements are
  /// judged, and their tolerance is `absolute + element * |expected|`.
  std::optional<double> norm;
  /// The largest error of one element, relative to its value or to the size of its slices.
  double element = 0;
  double absolute = 0;
  /// What the storage type can lose of a tiny value.
  double underflow = 0;

  double own = 0;     ///< What `norm` would be with no tensor before it.
  double slice = 0;   ///< The largest error of one slice, relative to its own norm.
  double gain = 0;    ///< The largest factor, less 1, that very many elements may share.
  double offset = 0;  ///< The largest error in norm that may be constant along an axis.
  /// Up to this many times the tolerance, an error with no pattern may still be rounding.
  double doubt = 1;
  /// An error beyond this could hide a fault, however smoothly it grew.
  double ceiling = HUGE_VAL;
  bool widened = false;   ///< By the errors of earlier tensors, or by measured noise.
  bool at_limit = false;  ///< They would have widened it further.
  double faint = 0;       ///< The error of a far smaller slice that a correct run has shown.
  bool measured = false;  ///< It follows the noise of a second correct run.
  bool after_kink = false;
};

struct PairErrors {
  double norm = 0;      ///< In the unit of `Tolerance::norm`.
  double element = 0;   ///< In that of `Tolerance::element`.
  double slice = 0;     ///< In that of `Tolerance::slice`.
  double absolute = 0;  ///< The largest, leaving out a mask's fillers.
  double faint = 0;     ///< As `slice`, for one that is far smaller than the rest.
};

/// What is known of a tensor before its values are read.
struct Circumstances {
  bool gradient = false;
  std::optional<PairErrors> noise;  ///< Those of a second correct run.
  bool may_follow_logits = false;   ///< The last tensor has its shape, and is no softmax's.
  bool result = false;              ///< No later tensor would show an error in it.
  bool lowest_alike = false;        ///< -inf and each type's lowest number all mean "masked".
};

/// Chooses each tensor's tolerance from the error that has reached it.
class Tolerances {
 public:
  explicit Tolerances(const ToleranceOverrides& overrides) : overrides_(overrides) {}

  /// The tolerance of a pair of types, if it does not depend on the values.
  std::optional<Tolerance> fixed(ElementType expected, ElementType actual) const;
  /// Otherwise, that of the narrower type for a tensor with nothing before it.
  Tolerance of_type(ElementType narrower, bool gradient = false) const;
  /// The same, after the tensors that have been recorded.
  Tolerance derived(ElementType narrower, bool probabilities, const Circumstances& known) const;
  const std::optional<Precision>& declared() const { return overrides_.precision; }
  /// The precision of the arithmetic behind a tensor of this type.
  int bits(ElementType narrower) const;

  /// The same, as if the user had declared this.
  Tolerances assuming(const Precision& precision) const;

  /// For a tensor whose error is taken for rounding. An input is not `computed`.
  void record(const Tolerance& tolerance, const PairErrors& errors, bool gradient, bool computed);
  /// A gradient has passed a unit that is on in one run and off in the other.
  void record_kink(const Tolerance& tolerance);
  /// The relative error in norm that rounding has reached under this tolerance's type.
  double reached(const Tolerance& tolerance, bool gradient) const;

 private:
  /// A relative error as it passes from layer to layer.
  struct Level {
    double recent = 0;
    double peak = 0;

    void add(double error);
  };

  struct History {
    Level norm;
    Level element;
    double absolute = 0;  ///< The last tensor's.
    int64_t computed = 0;
    bool kink = false;
  };

  History history(const std::string& arithmetic, bool gradient) const;

  ToleranceOverrides overrides_;
  /// By arithmetic, and whether of gradients. They inherit from the forward pass, but not it from
  /// them.
  std::map<std::pair<std::string, bool>, History> histories_;
};

/// "4.1%", or "0.0012%".
std::string as_percentage(double share);

}  // namespace lockstep
