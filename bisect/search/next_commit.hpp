#pragma once

#include "bisect/search/belief.hpp"

namespace lockstep::bisect {

/// The commit whose run tells most for its cost. Nothing, if none that can run would tell anything.
std::optional<int> next_commit(const History& history, const RunLog& runs, const Belief& belief,
                               const Posterior& posterior);

}  // namespace lockstep::bisect
