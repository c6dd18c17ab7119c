// Chooses which of a golden's tensors are kept as sketches, and how fine those are.
#pragma once

#include "harness/tensors/dump.hpp"

namespace lockstep {

/// The largest tensors become sketches until the file will fit. If it cannot, all do that gain.
void sketch_to_fit(Dump& dump, double bytes);

}  // namespace lockstep
