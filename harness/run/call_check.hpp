#pragma once

#include <chrono>
#include <functional>

#include "engine/core/backend.hpp"
#include "harness/results/result.hpp"

namespace lockstep {

/// A call, its inputs, and what the oracle expects of them.
struct Trial {
  Call call;
  Inputs inputs;
  Outputs expected;
  Regime regime = Regime::independent;

  // The checks that only some cases get. See circumstances.hpp.
  /// The same inputs with one attribute changed, each to be run straight after this call.
  std::vector<Trial> neighbours;
  bool after_other_inputs = false;  ///< Run on a plan and memory that have served other values.
  std::vector<int> thread_counts;
  std::chrono::milliseconds beside_another_caller{0};  ///< For at most this long.
  int64_t copies = 1;  ///< Also run as one call that repeats its first axis this many times.
};

Trial make_trial(const Call& call, Inputs inputs, bool correlated = false);
/// Completes the tolerances from what the data shows. A golden pins those from before this.
Trial with_recurring_errors(Trial trial);

/// Runs one row twice, on outputs and workspace full of garbage. Beside the values it checks that
/// the inputs are unchanged and that a deterministic row repeats its bits. With `guard_zones` it
/// checks that nothing is written outside a buffer, and makes the trial's further checks, which a
/// memory checker would only be slowed by.
Judgement check_call(Backend& backend, const Kernel& kernel, const Trial& trial,
                     bool guard_zones = true);

/// While it lives, it is shown the outputs of each first run on this thread, so that other rules
/// can be scored on them. It has no say in the verdict.
class OutputWitness {
 public:
  using Look = std::function<void(const Backend&, const Trial&, const std::vector<Tensor>&)>;

  explicit OutputWitness(Look look);
  OutputWitness(const OutputWitness&) = delete;
  OutputWitness& operator=(const OutputWitness&) = delete;
  ~OutputWitness();
};

}  // namespace lockstep
