#pragma once

#include "harness/cli/console.hpp"
#include "harness/onnx/model_check.hpp"

namespace lockstep::cli {

/// "pass", "fail", "host" or "declined".
std::string_view status_of(const model::NodeResult& result);
/// Of a run that failed.
const model::Finding& first_finding(const model::Run& run);

void print_report(Console& console, const model::ModelReport& report, bool all_nodes);

}  // namespace lockstep::cli
