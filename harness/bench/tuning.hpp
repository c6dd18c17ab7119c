#pragma once

#include "engine/graph/executor.hpp"

namespace lockstep {

/// Gives each convolution that `rows` lacks the fastest row that repeats its bits and agrees with
/// the backend's first choice.
void add_fastest_rows(Backend& backend, const Graph& graph, Placement& rows);

}  // namespace lockstep
