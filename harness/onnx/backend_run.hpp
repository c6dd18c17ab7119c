#pragma once

#include "harness/onnx/backend_host.hpp"
#include "harness/onnx/verdicts.hpp"

namespace lockstep::model {

/// Runs the model in its own types, and judges each call on the inputs that the backend really had.
BackendRun run_on_backend(const Baseline& baseline, const std::string& backend, BackendHost& host,
                          const Progress& progress);

/// Judges the nodes in order. `values` starts with the inputs, and `judge` returns each node's
/// outputs as the backend has them. It stops where a wrong result leaves the rest unable to run.
using NodeJudge = std::function<std::vector<Value>(const std::vector<Value>& inputs,
                                                   const NodeOracle& local, NodeResult& result)>;
Values judge_nodes(const Baseline& baseline, const NodeJudge& judge, BackendRun& run,
                   const Progress& progress);

}  // namespace lockstep::model
