#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/graph/graph.hpp"
#include "engine/io/setting.hpp"

namespace lockstep {

/// One of the tensors that make up an example.
struct Field {
  std::string name;
  Shape shape;
  int64_t below = 0;  ///< If not 0, it holds integers from 0 to `below` - 1.

  bool holds(double value) const;
  TensorType batch_type(int64_t batch, DType real = DType::f32) const;
};

/// Where a network's fields are in its list, and in a batch. Any others follow these.
enum FieldPosition : uint8_t { input_field, labels_field };

/// A tensor for each field, with the examples along its first axis.
using Batch = std::vector<Tensor>;

/// A network as its TOML file describes it.
struct Network {
  std::string name;  ///< The file's name without its ending.
  std::string text;
  Setting file;
  std::vector<Field> fields;
  int64_t classes = 0;
  int64_t batch = 0;
  int64_t epochs = 0;
  std::string data;  ///< What it trains on unless it is given other data.

  /// All zeros.
  Batch make_batch(int64_t size) const;
};

/// Validates the whole file, layers included. Throws InputError with the line and the cause.
Network load_network(const std::filesystem::path& file);
Network parse_network(std::string name, std::string text, const std::filesystem::path& origin);

enum class Mode : uint8_t { training, inference };

struct BuildOptions {
  Mode mode = Mode::training;
  int64_t batch = 1;
  Precision precision;
  uint32_t seed = 0;
};

/// A network laid out for one batch size. In training, a run of the graph is one whole step:
/// the forward pass, the backward pass and every update.
struct Model {
  Graph graph;
  std::vector<ValueId> fields;
  /// A row of scores for each label. A single score stands for the second of two classes.
  ValueId logits = 0;
  ValueId loss = 0;  ///< In training only.
  ValueId step = 0;  ///< In training only: how many updates there have been.
  /// The states that one batch leaves for the next.
  std::vector<ValueId> carried;

  /// The number of values in the model: parameters, running statistics and centers.
  int64_t stored_values() const;
};

Model build_model(const Network& network, const BuildOptions& options);

/// Whether it names the state of loss scaling, which only f16 training has.
bool is_loss_scaling(std::string_view value_name);

}  // namespace lockstep
