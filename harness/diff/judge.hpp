// Judges one pair of dumped tensors, a block at a time.
#pragma once

#include <optional>

#include "harness/compare/diagnose.hpp"
#include "harness/diff/faint_slices.hpp"
#include "harness/diff/tolerance.hpp"
#include "harness/tensors/dump.hpp"

namespace lockstep {

struct WorstElement {
  Shape position;
  long double expected = 0;
  long double actual = 0;
  double used = 0;  ///< Its share of its tolerance. Infinite if it had none.
};

/// What two tensors that agree have in common. Only the first shows that either is right.
enum class Agreement : uint8_t { numbers, not_numbers, minus_infinity, within_tolerance_of_zero };

struct PairVerdict {
  bool passed = false;
  /// The rest is known only if the shapes agree, but for the diagnosis.
  bool same_shape = false;
  Tolerance tolerance;
  double used = 0;   ///< The largest share of its tolerance that any rule used.
  double error = 0;  ///< In norm, relative to the expected tensor.
  int64_t wrong = 0;
  Agreement agreement = Agreement::numbers;
  std::optional<WorstElement> worst;
  std::optional<Diagnosis> diagnosis;
  std::optional<FaintSlice> faint;  ///< Only if it passed.
};

/// Told of each element count as it is read.
using ReadProgress = std::function<void(int64_t elements)>;

/// A pair that passes is recorded in `tolerances`. One that fails is diagnosed if `find_cause`.
PairVerdict judge_pair(const DumpTensor& expected, const DumpTensor& actual, Tolerances& tolerances,
                       bool find_cause, const ReadProgress& progress);

}  // namespace lockstep
