// An op case's golden: its call, its inputs, the float64 results, and the size of their tolerance.
#pragma once

#include "engine/io/hdf5.hpp"
#include "harness/cases/catalog.hpp"
#include "harness/run/call_check.hpp"

namespace lockstep {

/// The case as the live oracle sees it. Throws InputError, with the case's place, on bad inputs.
Trial live_trial(const OpCase& test);

Group record(const OpCase& test);

struct PinnedTrial {
  Trial trial;          ///< On the stored inputs, and expecting the stored results.
  Judgement reference;  ///< Today's reference, against those results.
};

/// Throws InputError if the entry does not fit the case.
PinnedTrial pinned_trial(const OpCase& test, const Group& entry);

}  // namespace lockstep
