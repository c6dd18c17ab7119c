#pragma once

namespace lockstep {

/// Once OpenMP has started, takes our setting out of the environment, which children inherit.
void forget_short_spin();

}  // namespace lockstep
