#pragma once

#include "bisect/search/belief.hpp"

namespace lockstep::bisect {

/// The commit whose run tells most for its cost. Nothing, if none that can run would tell anything.
std::optional<int> best_probe(const History& history, const Runs& runs, const Belief& belief,
                              const Posterior& posterior);

}  // namespace lockstep::bisect
