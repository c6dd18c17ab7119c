#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/graph/graph.hpp"
#include "engine/io/setting.hpp"

namespace lockstep {

/// What a network trains on unless it is given a folder.
enum class DataSource : uint8_t { fashion_mnist, xor_points };

/// A network as its TOML file describes it.
struct Network {
  std::string name;  ///< The file's name without its ending.
  std::string text;
  Setting file;
  Shape input;  ///< Of one example.
  int64_t classes = 0;
  int64_t batch = 0;
  int64_t epochs = 0;
  DataSource data = DataSource::fashion_mnist;
};

/// Validates the whole file, layers included. Throws InputError with the line and the cause.
Network load_network(const std::filesystem::path& file);
Network parse_network(std::string name, std::string text, const std::filesystem::path& origin);

enum class Mode : uint8_t { training, inference };

struct BuildOptions {
  Mode mode = Mode::training;
  int64_t batch = 1;
  DType real = DType::f32;
  uint32_t seed = 0;
};

/// A network laid out for one batch size. In training, a run of the graph is one whole step:
/// the forward pass, the backward pass and every update.
struct Model {
  Graph graph;
  ValueId input = 0;
  ValueId logits = 0;
  // In training only.
  ValueId labels = 0;
  ValueId loss = 0;

  /// The number of values in the model: parameters, running statistics and centers.
  int64_t stored_values() const;
};

Model build_model(const Network& network, const BuildOptions& options);

}  // namespace lockstep
