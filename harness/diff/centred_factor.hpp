// A wrong factor, such as a temperature, that a large common offset would hide.
#pragma once

#include <optional>
#include <span>

#include "harness/diff/slices.hpp"
#include "harness/diff/tolerance.hpp"

namespace lockstep {

struct CentredFactor {
  double gain = 0;  ///< The factor, less 1.
  /// Above 1 it is a fault. Up to 1, it is more than correct runs show, but may be their tail.
  double used = 0;
};

/// The factor that the values of these slices share once each slice's mean is taken out, if they
/// lie far from zero and it is most of their error.
std::optional<CentredFactor> centred_factor(std::span<const Slice> slices,
                                            const Tolerance& tolerance);

}  // namespace lockstep
