// What checking a model found, in words and as JSON.
#pragma once

#include "harness/onnx/model_check.hpp"
#include "harness/results/json.hpp"

namespace lockstep::model {

/// "1 node", "2 nodes"
std::string count_of(int64_t count, std::string_view noun);

/// The failure that says most, and then the first of each other backend.
std::vector<const BackendRun*> failed_runs(const ModelReport& report);
Paragraph describe_failure(const BackendRun& run);

void add_to_json(Json& document, const ModelReport& report, const Checklist& list);

}  // namespace lockstep::model
