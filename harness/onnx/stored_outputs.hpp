// Judges the outputs that come with a data set.
#pragma once

#include "harness/onnx/data_set.hpp"
#include "harness/onnx/verdicts.hpp"

namespace lockstep::model {

/// Adds an item for each, whose pass or failure is also that of `set` and of its item in `outputs`.
/// Gives no run if none fails and one cannot be judged.
std::optional<BackendRun> judge_stored(const Baseline& baseline, const DataSet& data,
                                       Checklist& list, Item& set,
                                       const std::map<std::string, Item*>& outputs);

}  // namespace lockstep::model
