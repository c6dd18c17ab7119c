#include "engine/train/dataset.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/train/sources.hpp"

namespace lockstep {
namespace {

Dataset from_source(const Network& network, const DataRequest& request) {
  if (network.data == "text") return text_dataset(network, request);
  if (!request.path.empty()) return read_idx_folder(network, request.path, request.test_only);
  if (network.data != "fashion-mnist") return generated_dataset(network, request.seed);
  constexpr const char* folder = "/usr/share/datasets/fashion-mnist";
  require(std::filesystem::is_directory(folder),
          "{} is missing: install the package dataset-fashion-mnist, or give --data a folder of "
          "IDX files",
          folder);
  return read_idx_folder(network, folder, request.test_only);
}

}  // namespace

void keep_examples(Split& split, int64_t count, bool spaced) {
  const int64_t size = split.size();
  if (count == 0 || size <= count) return;
  for (IdxArray& field : split.fields) {
    std::visit(
        [&](auto& elements) {
          const int64_t width = std::ssize(elements) / size;
          for (int64_t i = 1; spaced && i < count; ++i) {
            std::copy_n(&elements[i * size / count * width], width, &elements[i * width]);
          }
          elements.resize(count * width);
        },
        field.values);
    field.shape[0] = count;
  }
}

std::string to_string(const Moments& moments) {
  return fmt::format("mean {:.4g} and deviation {:.4g}", moments.mean, moments.deviation);
}

Moments moments_of(const Split& split) {
  return std::visit(
      [](const auto& elements) {
        const auto count = double(elements.size());
        const double mean = std::accumulate(elements.begin(), elements.end(), 0.0) / count;
        double squares = 0;
        for (const double element : elements) squares += (element - mean) * (element - mean);
        return Moments{mean, std::sqrt(squares / count)};
      },
      split.fields[input_field].values);
}

bool is_far_from(const Moments& expected, const Moments& found, int64_t examples) {
  // An example's elements may all move together, so only whole examples count as samples.
  const double limit = 0.25 + 3 / std::sqrt(double(examples));
  // A handful of examples may lie close together by chance.
  const bool narrower = examples >= 8 && expected.deviation > (1 + limit) * found.deviation;
  return std::abs(found.mean - expected.mean) > limit * expected.deviation ||
         found.deviation > (1 + limit) * expected.deviation || narrower;
}

void Dataset::copy_examples(const Split& split, std::span<const int64_t> indices,
                            Batch& batch) const {
  for (size_t field = 0; field < batch.size(); ++field) {
    const bool scaled = field == input_field && is_real(batch[field].dtype);
    const double mean = scaled ? scaling.mean : 0;
    const double gain = scaled && scaling.deviation > 0 ? 1 / scaling.deviation : 1;
    std::visit(
        [&](const auto& elements) {
          const size_t width = elements.size() / split.size();
          double* next = batch[field].values.data();
          for (const int64_t index : indices) {
            // Through f32, so that the float64 reference trains on the very same numbers.
            for (const double element : std::span(elements).subspan(index * width, width)) {
              *next++ = float((element - mean) * gain);
            }
          }
        },
        split.fields[field].values);
  }
}

std::vector<int64_t> in_order(int64_t count) {
  std::vector<int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

Dataset load_dataset(const Network& network, const DataRequest& request) {
  Dataset data = from_source(network, request);
  for (Split* split : {&data.train, &data.test}) {
    keep_examples(*split, request.examples, network.data != "text");
  }
  if (data.train.size() > 0) data.scaling = moments_of(data.train);
  return data;
}

Split split_of(const Network& network, std::vector<std::vector<float>> fields) {
  const int64_t width = element_count(network.fields[input_field].shape);
  const int64_t size = std::ssize(fields[input_field]) / width;
  require(size > 0, "there are no examples: each takes {} values of 'input'", width);
  Split split;
  for (size_t i = 0; i < fields.size(); ++i) {
    const Field& field = network.fields[i];
    const TensorType type = field.batch_type(size);
    require(std::ssize(fields[i]) == type.count(), "'{}' has {} values, but {} examples have {}",
            field.name, fields[i].size(), size, type.count());
    for (const float value : fields[i]) {
      if (!std::isfinite(value)) fail("'{}' holds {}", field.name, value);
      if (!field.holds(value)) {
        fail("'{}' holds {}, but may hold only 0 to {}", field.name, value, field.below - 1);
      }
    }
    split.fields.push_back({type.shape, std::move(fields[i])});
  }
  return split;
}

}  // namespace lockstep
