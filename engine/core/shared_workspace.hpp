#pragma once

#include <optional>

#include "engine/core/kernel.hpp"

namespace lockstep {

/// Plans of a call and of its gradient. Both need the same workspace, which nothing else may touch:
/// the first leaves there what the second would have to work out again, and the second uses it up.
struct PairedPlans {
  Plan forward;
  Plan gradient;
};

/// What a backend also is if some of its kernels can be paired.
class SharedWorkspacePlanner {
 public:
  virtual ~SharedWorkspacePlanner() = default;

  /// `path` names both calls' kernels. The gradient takes dy and then the forward call's inputs.
  virtual std::optional<PairedPlans> pair(const std::string& path, const Call& forward,
                                          const Call& gradient) = 0;
};

}  // namespace lockstep
