// Inputs for a model that comes with none.

#include <algorithm>
#include <set>

#include "engine/base/hash.hpp"
#include "engine/base/text.hpp"
#include "engine/core/random.hpp"
#include "harness/onnx/data_set.hpp"

namespace lockstep::model {
namespace {

constexpr int64_t default_batch = 2;
constexpr int64_t default_size = 32;

/// The nodes that read a tensor, or a copy of it, and at which of their inputs.
std::vector<std::pair<const Node*, size_t>> readers_of(const Model& model,
                                                       const std::string& name) {
  static const std::set<std::string> copying{"Cast",  "Expand",  "Flatten",   "Identity", "Reshape",
                                             "Slice", "Squeeze", "Transpose", "Unsqueeze"};
  std::set<std::string> copies{name};
  std::vector<std::pair<const Node*, size_t>> readers;
  for (const Node& node : model.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!copies.contains(node.inputs[i])) continue;
      readers.emplace_back(&node, i);
      if (i == 0 && copying.contains(node.op)) copies.insert(node.outputs[0]);
    }
  }
  return readers;
}

/// The rows of the smallest table that it indexes, if it indexes any.
std::optional<int64_t> rows_indexed(const Model& model, const std::string& name) {
  std::optional<int64_t> rows;
  for (const auto& [node, port] : readers_of(model, name)) {
    if (node->op != "Gather" || port != 1) continue;
    const auto table = model.weights.find(node->inputs[0]);
    if (table == model.weights.end()) continue;
    const Shape& shape = table->second.shape;
    const auto axis = node->attributes.find("axis");
    const bool first_axis =
        axis == node->attributes.end() ||
        (std::holds_alternative<int64_t>(axis->second) && std::get<int64_t>(axis->second) == 0);
    if (first_axis && !shape.empty()) rows = std::min(rows.value_or(shape[0]), shape[0]);
  }
  return rows;
}

/// An image's channels are often left dynamic, though its first convolution fixes them.
std::optional<int64_t> channels_convolved(const Model& model, const std::string& name) {
  for (const Node& node : model.nodes) {
    if (node.op != "Conv" || node.inputs.size() < 2 || node.inputs[0] != name) continue;
    const auto filters = model.weights.find(node.inputs[1]);
    if (filters == model.weights.end() || filters->second.shape.size() < 2) continue;
    const auto group = node.attributes.find("group");
    const auto* groups =
        group == node.attributes.end() ? nullptr : std::get_if<int64_t>(&group->second);
    if (!groups || *groups == 1) return filters->second.shape[1];
  }
  return std::nullopt;
}

/// `sizes` gains the names that it lacked, so that other inputs agree.
Shape shape_for(const Model& model, const GraphInput& input,
                std::map<std::string, int64_t>& sizes) {
  if (!input.dimensions) {
    fail("{}: the input '{}' has no shape, so it needs --inputs", model.file.string(), input.name);
  }
  Shape shape;
  for (const auto& [size, name] : *input.dimensions) {
    int64_t chosen = shape.empty() ? default_batch : default_size;
    if (shape.size() == 1) chosen = channels_convolved(model, input.name).value_or(chosen);
    shape.push_back(size >= 0      ? size
                    : name.empty() ? chosen
                                   : sizes.emplace(name, chosen).first->second);
  }
  return shape;
}

Value generate(const Model& model, const GraphInput& input, const Shape& shape, Random random) {
  std::vector<double> values(affordable_count(shape));
  const std::optional<int64_t> rows = rows_indexed(model, input.name);
  if (input.name.ends_with("mask") && !shape.empty()) {
    // The last sequence ends in padding, so that masked positions are checked too.
    std::fill(values.begin(), values.end() - (values.empty() ? 0 : shape.back() / 4), 1);
  } else {
    for (double& value : values) {
      value =
          is_real(input.type) && !rows ? random.normal() : double(random.below(rows.value_or(2)));
    }
  }
  return value_from(input.type, shape, std::move(values));
}

}  // namespace

DataSet generate_inputs(const Model& model, const std::map<std::string, int64_t>& sizes,
                        uint32_t seed) {
  std::vector<std::string> names;
  for (const GraphInput& input : model.inputs) {
    for (const Dimension& dimension : input.dimensions.value_or(std::vector<Dimension>())) {
      if (dimension.name.empty() || std::ranges::count(names, dimension.name) > 0) continue;
      names.push_back(dimension.name);
    }
  }
  for (const auto& [name, size] : sizes) {
    require(!names.empty(), "--dim {}: the model's inputs have no named dimension", name);
    require(std::ranges::count(names, name) > 0, "--dim: {}",
            unknown_name("dimension", name, names));
  }

  DataSet data{.name = std::string(generated_inputs)};
  std::map<std::string, int64_t> chosen = sizes;
  for (const GraphInput* input : needed_inputs(model)) {
    const Shape shape = shape_for(model, *input, chosen);
    try {
      data.inputs[input->name] =
          generate(model, *input, shape, Random(seed, stream_named(input->name)));
    } catch (const InputError& error) {
      fail("{}: the input '{}': {}", model.file.string(), input->name, error.what());
    }
  }
  return data;
}

}  // namespace lockstep::model
