#pragma once

#include "harness/hunt/presets.hpp"
#include "harness/results/document.hpp"

namespace lockstep::hunt {

struct Result {
  bisect::Report report;
  /// Where in a network each culprit's change is. Empty without a preset or a dump.
  std::vector<gate::Location> locations;

  void add_to(Json& document) const;
};

/// The item passes if the hunt gives an answer: a culprit, or that there is no regression.
/// With a `golden`, the metric is whether the dump agrees with that.
Result run(bisect::Request request, Preset preset, const std::string& golden,
           const bisect::Listener& listener, Item& item);

}  // namespace lockstep::hunt
