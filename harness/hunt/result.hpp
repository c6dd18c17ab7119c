#pragma once

#include "harness/hunt/presets.hpp"
#include "harness/results/document.hpp"

namespace lockstep::hunt {

struct Result {
  bisect::Report report;
  /// Where in a network each culprit's change is. Empty without a preset.
  std::vector<gate::Location> locations;

  void add_to(Json& document) const;
};

/// The item passes if the hunt gives an answer: a culprit, or that there is no regression.
Result run(bisect::Request request, Preset preset, const bisect::Listener& listener, Item& item);

}  // namespace lockstep::hunt
