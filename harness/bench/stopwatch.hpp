#pragma once

#include <functional>

#include "engine/core/backend.hpp"

namespace lockstep {

struct Lap {
  double seconds = 0;
  /// The same, less the time for which other programs held the processor. It is exact on one
  /// thread, and a lower bound on several. A device's own clock needs no such correction.
  double steady = 0;
};

/// Waits for the work that `issue` issues, and times it on the device's clock if there is one.
Lap time_on(Backend& backend, const std::function<void()>& issue);

/// The usual lap. Interference only ever adds time, so the fast ones are the least noisy.
double lower_quartile(std::vector<double> seconds);

/// The steady time of a fixed loop, which tells how fast the processor is at this moment.
double calibration_seconds();

/// "1.25 ms"
std::string duration_text(double seconds);

}  // namespace lockstep
