// Where a correct convolution may have a NaN or an infinity that the formula has not.
#pragma once

#include <vector>

#include "engine/ops/convolution.hpp"

namespace lockstep::convolution {

struct Factor {
  size_t port;
  TensorRole role;
};

/// A convolution and both its gradients slide one factor over the other, which is padded with
/// zeros. Gives `Expected::spills` for the result.
std::vector<Spill> spills_of(const Call& call, const Inputs& in, Factor padded, Factor sliding,
                             TensorRole result);

}  // namespace lockstep::convolution
