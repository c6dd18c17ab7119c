// ONNX Runtime as a backend that is judged.
#pragma once

#include "harness/onnx/backend_host.hpp"
#include "harness/onnx/verdicts.hpp"

namespace lockstep::model {

constexpr std::string_view onnxruntime = "onnxruntime";

struct Provider {
  std::string name = "CPU";
  std::map<std::string, std::string> options;
};

/// Runs the model twice. With every output exposed, each node is judged on the inputs that it
/// really had. Untouched, with its fusions, the graph's outputs are judged by their envelopes.
/// `add_envelopes` is called only once the library is known to work, since they are slow to make.
/// Throws Unavailable if the library, the provider or the model cannot be loaded.
BackendRun run_on_onnxruntime(const Baseline& baseline, const Provider& provider, BackendHost& host,
                              const std::function<void()>& add_envelopes,
                              std::map<std::string, std::string>& description,
                              const Progress& progress);

}  // namespace lockstep::model
