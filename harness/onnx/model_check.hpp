// Checks an ONNX model on backends. docs/onnx.md describes it.
#pragma once

#include "harness/onnx/data_set.hpp"
#include "harness/onnx/onnxruntime.hpp"

namespace lockstep::model {

/// Stands for the backend in the run that judges a data set's own outputs.
constexpr std::string_view stored_outputs = "stored";

struct ModelCheck {
  std::filesystem::path path;
  /// If there are none, it takes each of the engine's that is available.
  std::vector<std::string> backends;
  std::filesystem::path inputs;
  std::map<std::string, int64_t> sizes;
  uint32_t seed = 0;
  bool tf32 = false;
  Provider provider;
};

struct BackendState {
  std::string name;
  std::map<std::string, std::string> description;
  std::string unavailable;  ///< The reason, if it is.
};

struct ModelReport {
  /// The runs point into it.
  std::unique_ptr<const Model> model;
  /// For each set of inputs, its name and what it holds.
  std::vector<std::pair<std::string, std::string>> data;
  std::vector<BackendState> backends;
  std::vector<Run> runs;
  std::vector<Refusal> refusals;
  /// Why the lack of a failure is not a pass, if it is not.
  std::vector<std::string> gaps;
  std::vector<std::string> warnings;

  /// Null if none failed.
  const Run* first_failed() const;
};

ModelReport check_model(const ModelCheck& check, const Progress& progress);

}  // namespace lockstep::model
