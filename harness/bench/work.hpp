#pragma once

#include "engine/graph/graph.hpp"

namespace lockstep {

/// What the formula asks for, whichever way a kernel goes about it.
struct Work {
  /// Two for each term of a product. Other ops count one for each element of their largest tensor.
  double flops = 0;
  /// Each input read once, and each output written once.
  double bytes = 0;
};

Work work_of(const Call& call);
Work work_of(const Graph& graph);

}  // namespace lockstep
