// Judges one pair of dumped tensors. docs/diff-rules.md has the rules.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/compare/diagnose.hpp"
#include "harness/diff/scan.hpp"
#include "harness/diff/slice_rules.hpp"
#include "harness/diff/tolerance.hpp"
#include "harness/tensors/dump.hpp"

namespace lockstep {

/// What two tensors that agree have in common. Only the first shows that either is right.
enum class Agreement : uint8_t { numbers, not_numbers, minus_infinity, within_tolerance_of_zero };

/// Why a difference is no fault, or is one of layout alone.
enum class Excuse : uint8_t { none, layout, padding, kink, only_noise, rounded_angles };

struct PairVerdict {
  bool passed = false;  ///< No rule failed. It may still be `open`, or have nothing to agree in.
  /// The rest is known only if the shapes agree, but for the diagnosis.
  bool same_shape = false;
  Tolerance tolerance;
  double used = 0;   ///< The largest share of its tolerance that any rule used.
  double error = 0;  ///< In norm, relative to the expected tensor.
  int64_t wrong = 0;
  Agreement agreement = Agreement::numbers;
  std::optional<WorstElement> worst;
  std::optional<Diagnosis> diagnosis;
  std::optional<WrongSlice> faint;  ///< One that did not make it fail.

  double scale = 0;                  ///< The expected tensor's root mean square.
  double correlation = 0;            ///< Of the two sides.
  std::optional<PairErrors> errors;  ///< Unless underflow is most of them.
  bool probabilities = false;
  Suspicion suspicion = Suspicion::none;  ///< Of `faint`.
  /// It failed, but narrowly and with no pattern, so that rounding may be the cause.
  bool doubtful = false;

  std::vector<std::string> open;  ///< Why the dumps cannot settle it, and what would.
  Excuse excuse = Excuse::none;
  std::string layout;     ///< How the actual tensor was rearranged, if it was.
  std::string padding;    ///< The name of the mask whose padded positions were left out.
  bool sketched = false;  ///< Errors are then estimates, and `worst` is the worst of a sample.

  /// It passed a test that it could have failed.
  bool agrees() const {
    return passed && agreement == Agreement::numbers && open.empty() &&
           excuse != Excuse::only_noise;
  }
  /// It failed a derived tolerance, and not by a NaN or an infinity.
  bool is_finite_failure() const;
  void accept(Excuse why);
  /// Makes it neither a pass nor a failure.
  void leave_open(std::string reason, std::string remedy);
};

/// A pair that fails is diagnosed if `find_cause`.
PairVerdict judge_pair(const DumpTensor& expected, const DumpTensor& actual,
                       const Tolerances& tolerances, const Circumstances& known, bool find_cause,
                       const ReadProgress& progress);

/// What the rules of a derived tolerance need to know of a pair, beside its worst element.
struct PairMeasures {
  Sums values;
  Sums fillers;
  std::span<const Slicing> slicings;
  bool reversed = false;
  double largest_error = 0;  ///< Leaving out the fillers.
  Slice whole;
};

/// Completes a verdict that has its tolerance, error, scale and worst element. Returns what the
/// errors have that rounding would not give them.
std::optional<Diagnosis> apply_derived_rules(const PairMeasures& measures, const Shape& shape,
                                             bool result, PairVerdict& verdict);

/// Whether it names nothing that rounding could not have done.
bool is_unexplained(const Diagnosis& found);

/// Whether they have one shape. Several ways of saving turn a scalar into one element.
bool have_same_shape(const DumpTensor& expected, const DumpTensor& actual);

}  // namespace lockstep
