// Compares two dumps, tensor by tensor, and finds the first that diverges.
#pragma once

#include "harness/diff/judge.hpp"
#include "harness/diff/matching.hpp"

namespace lockstep {

struct DiffOptions {
  ToleranceOverrides tolerance;
  std::vector<NameRule> map;
  bool only_common = false;  ///< An expected tensor may lack a partner.
};

enum class TensorStatus : uint8_t { pass, fail, missing, left_out };

struct TensorResult {
  const DumpTensor* expected;
  const DumpTensor* actual;  ///< Null unless it passed or failed.
  TensorStatus status;
  /// The first tensor that fails has a diagnosis, and so has each that is missing.
  PairVerdict verdict;

  bool diverges() const { return status == TensorStatus::fail || status == TensorStatus::missing; }
};

/// It points into the two dumps.
struct DiffReport {
  Matching matching;
  std::vector<TensorResult> tensors;  ///< One for each expected tensor, in order.

  /// Null if the dumps agree.
  const TensorResult* first() const;
  int64_t count(TensorStatus status) const;
};

using DiffProgress = std::function<void(const std::string& name, int64_t done, int64_t total)>;

DiffReport diff_dumps(const Dump& expected, const Dump& actual, const DiffOptions& options,
                      const DiffProgress& progress);

}  // namespace lockstep
