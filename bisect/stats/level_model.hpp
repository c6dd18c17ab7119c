#pragma once

#include "bisect/stats/evidence.hpp"

namespace lockstep::bisect {

struct LevelFit {
  std::vector<Evidence> splits;
  double log_steady;  ///< The chance that nothing drifts, if there is no step.
};

/// value = level(time) + step * [after the split] + Gaussian noise, where the level is a random
/// walk. The level, the step and the size of the noise are integrated out.
/// The values must not all be equal.
LevelFit weigh_levels(const std::vector<Sample>& samples, const std::vector<Split>& splits);

}  // namespace lockstep::bisect
