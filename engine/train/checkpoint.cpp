#include "engine/train/checkpoint.hpp"

#include <algorithm>
#include <cmath>

#include "engine/io/hdf5.hpp"
#include "engine/train/predictor.hpp"

namespace lockstep {
namespace {

constexpr Format format{"checkpoint", "1"};

/// The stored tensor in the value's type. Throws InputError if it does not fit.
Tensor converted(const Checkpoint& checkpoint, const Value& value) {
  const auto found = checkpoint.tensors.find(value.name);
  require(found != checkpoint.tensors.end(), "{}: it lacks '{}', which the network needs",
          checkpoint.origin, value.name);
  const Tensor& stored = found->second;
  require(stored.shape == value.type.shape && is_real(stored.dtype) == is_real(value.type.dtype),
          "{}: '{}' is {}, but the network needs {}", checkpoint.origin, value.name,
          to_string(stored.type()), to_string(value.type));
  Tensor tensor(value.type, stored.values);
  for (int64_t i = 0; i < tensor.count(); ++i) {
    if (std::isfinite(tensor[i]) || !std::isfinite(stored[i])) continue;
    fail("{}: '{}' holds {:g} at {}, which overflows {}", checkpoint.origin, value.name, stored[i],
         to_string(position_of(i, stored.shape)), info(tensor.dtype).name);
  }
  return tensor;
}

Checkpoint from_group(Group root, const std::filesystem::path& file) {
  const auto number = [&](const char* name) { return root.tensor_in("run", name, {})[0]; };
  Checkpoint checkpoint{
      .origin = file.string(),
      .network = parse_network(root.attribute("name"), root.attribute("network"), "its network"),
      .saved_on = root.attribute("saved_on"),
      .seed = uint32_t(number("seed")),
      .epochs = int64_t(number("epochs")),
      .data_folder = root.attribute("data"),
      .scaling = {number("input_mean"), number("input_deviation")},
      .accuracy = number("accuracy"),
      .tensors = std::move(root.groups["tensors"].tensors),
      .probe = std::move(root.groups["probe"].tensors)};
  require(checkpoint.probe.contains("input") && !checkpoint.probe["input"].shape.empty(),
          "it lacks its probe");
  return checkpoint;
}

}  // namespace

bool Checkpoint::finite() const {
  const auto all_finite = [](const auto& entry) { return entry.second.finite(); };
  return std::ranges::all_of(tensors, all_finite) && std::ranges::all_of(probe, all_finite);
}

std::string Checkpoint::data_or(const std::string& given) const {
  if (!given.empty()) return given;
  require(data_folder.empty() || std::filesystem::is_directory(data_folder),
          "{}: it was trained on {}, which is not here; give --data", origin, data_folder);
  return data_folder;
}

Checkpoint capture(Backend& backend, const Network& network, const Graph& training, Store& store,
                   std::span<const double> examples) {
  Checkpoint checkpoint{
      .network = network,
      .saved_on = fmt::format("{} ({})", backend.name(), backend.describe().at("device"))};
  for (const ValueId id : training.saved_values()) {
    const Value& value = training[id];
    checkpoint.tensors[value.name] = backend.read(store.at(value.name).get(), value.type);
  }
  const int64_t width = element_count(network.input);
  const int64_t batch = std::min(Checkpoint::max_probe_batch, std::ssize(examples) / width);
  for (NamedTensor& output :
       Predictor(backend, network, batch, store).layer_outputs(examples.first(batch * width))) {
    checkpoint.probe[output.name] = std::move(output.tensor);
  }
  return checkpoint;
}

std::vector<std::string> restore(const Checkpoint& checkpoint, Backend& backend, const Graph& graph,
                                 Store& store) {
  std::vector<std::string> rounded;
  for (const ValueId id : graph.saved_values()) {
    const Value& value = graph[id];
    const Tensor tensor = converted(checkpoint, value);
    const Tensor& stored = checkpoint.tensors.at(value.name);
    if (info(tensor.dtype).precision < info(stored.dtype).precision) rounded.push_back(value.name);
    Buffer& buffer = store[value.name];
    if (!buffer) buffer = backend.allocate(value.type.bytes());
    backend.upload(tensor.encode(), buffer.get());
  }
  if (rounded.empty()) return {};
  return {fmt::format("{}: {} tensors are rounded to {} for {}, starting with '{}', which is {}",
                      checkpoint.origin, rounded.size(), info(backend.real_type()).name,
                      backend.name(), rounded[0],
                      info(checkpoint.tensors.at(rounded[0]).dtype).name)};
}

void save_checkpoint(const std::filesystem::path& file, const Checkpoint& checkpoint) {
  Group root = format.empty_root();
  root.attributes.insert({{"name", checkpoint.network.name},
                          {"network", checkpoint.network.text},
                          {"saved_on", checkpoint.saved_on},
                          {"data", checkpoint.data_folder}});
  const auto scalar = [](DType dtype, double value) { return Tensor({dtype, {}}, {value}); };
  root.groups["run"].tensors = {
      {"seed", scalar(DType::i32, checkpoint.seed)},
      {"epochs", scalar(DType::i32, double(checkpoint.epochs))},
      {"accuracy", scalar(DType::f64, checkpoint.accuracy)},
      {"input_mean", scalar(DType::f64, checkpoint.scaling.mean)},
      {"input_deviation", scalar(DType::f64, checkpoint.scaling.deviation)}};
  root.groups["tensors"].tensors = checkpoint.tensors;
  root.groups["probe"].tensors = checkpoint.probe;
  root.seal();
  write_hdf5(file, root);
}

Checkpoint load_checkpoint(const std::filesystem::path& file) {
  Group root = read_hdf5(file);
  format.require_of(root, file);
  require(root.intact(), "{}: damaged: it has been altered since it was saved", file.string());
  try {
    return from_group(std::move(root), file);
  } catch (const InputError& error) {
    fail("{}: {}", file.string(), error.what());
  }
}

bool is_checkpoint(const std::filesystem::path& file) {
  try {
    return read_hdf5(file).attribute("format") == format.empty_root().attribute("format");
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace lockstep
