// Compares two dumps, tensor by tensor, and finds the first that diverges.
#pragma once

#include <map>

#include "harness/diff/golden/stored_noise.hpp"
#include "harness/diff/judge.hpp"
#include "harness/diff/matching.hpp"
#include "harness/results/checklist.hpp"
#include "harness/results/json.hpp"

namespace lockstep {

struct DiffOptions {
  ToleranceOverrides tolerance;
  std::vector<NameRule> map;
  bool only_common = false;  ///< What only one side has is waived.
  bool may_guess = true;     ///< Tensors whose names have no partner are paired by their values.
  bool any_layout = false;   ///< A tensor passes if its values agree in another order of its axes.
  bool gradients = false;    ///< Every tensor is one, but for inputs and outputs.
  const Dump* noise = nullptr;  ///< A second correct run.
  StoredNoise stored_noise;
};

/// One that is left out is waived, by the user or for want of anything to judge.
enum class TensorStatus : uint8_t { pass, fail, missing, left_out, not_judged };

std::string_view to_string(TensorStatus status);

struct TensorResult {
  const DumpTensor* expected;
  const DumpTensor* actual;  ///< Null if it has no partner.
  TensorStatus status;
  /// The first tensor that fails has a diagnosis, and so has each that is missing.
  PairVerdict verdict;

  bool diverges() const { return status == TensorStatus::fail || status == TensorStatus::missing; }
  /// And in nothing else.
  bool differs_in_layout() const { return verdict.excuse == Excuse::layout; }
};

/// It points into the two dumps.
struct DiffReport {
  const Dump& expected;
  const Dump& actual;
  Matching matching;
  std::vector<TensorResult> tensors;  ///< One for each expected tensor, in order.
  /// Tensors of either side whose partner is there but cannot be read: neither missing nor extra.
  std::map<const DumpTensor*, const SkippedEntry*> unread_partners;
  bool has_noise_run = false;
  bool noise_is_a_copy = false;  ///< Of the actual dump, and therefore not used.

  /// Null if none diverges. One whose values differ goes before those that differ in layout alone.
  const TensorResult* first() const;
  int64_t count(TensorStatus status) const;
};

using DiffProgress = std::function<void(const std::string& name, int64_t done, int64_t total)>;

/// Adds an item for each tensor on either side, and for each entry that was skipped.
DiffReport diff_dumps(const Dump& expected, const Dump& actual, const DiffOptions& options,
                      Checklist& list, const DiffProgress& progress);

/// The name, or a pair of quotes for the empty one.
std::string shown_name(const DumpTensor& tensor);

/// The lines that say how a tensor diverges and, if it was diagnosed, why.
std::vector<std::string> findings_of(const PairVerdict& verdict);

void add_to_json(Json& document, const DiffReport& report);

}  // namespace lockstep
