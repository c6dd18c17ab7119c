#pragma once

#include "harness/gate/runs/metric_verdict.hpp"

namespace lockstep::gate {

/// Takes back a pass if the head's curves leave out steps that the base's have.
void doubt_missing_steps(const Readings& before, const Readings& after, const MetricRule& rule,
                         MetricVerdict& verdict);

}  // namespace lockstep::gate
