#include "engine/train/dataset.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/train/profile.hpp"
#include "engine/train/sources.hpp"

namespace lockstep {
namespace {

Dataset from_source(const Network& network, const DataRequest& request) {
  if (network.data == "text") return text_dataset(network, request);
  if (!request.path.empty()) return read_idx_folder(network, request.path, request.test_only);
  if (network.data != "fashion-mnist") return generated_dataset(network, request.seed);
  require(!is_regression(network) || network.file.find("data"),
          "{} has no data of its own: give --data a CSV file or an .npz file", network.name);
  constexpr const char* folder = "/usr/share/datasets/fashion-mnist";
  require(std::filesystem::is_directory(folder),
          "{} is missing: install the package dataset-fashion-mnist, or give --data a folder of "
          "IDX files",
          folder);
  return read_idx_folder(network, folder, request.test_only);
}

std::span<const Moments> scales_of(const Dataset& data, size_t field, DType dtype) {
  static constexpr Moments as_it_is;
  const Preparation& preparation = data.preparation;
  if (field == labels_field && !preparation.targets.empty()) return preparation.targets;
  if (field != input_field || !is_real(dtype)) return {&as_it_is, 1};
  return preparation.features.empty() ? std::span(&data.scaling, 1) : preparation.features;
}

}  // namespace

bool shape_fits(Shape example, Shape field) {
  std::erase(example, 1);
  std::erase(field, 1);
  return field.size() <= 1 || example.size() <= 1 ? element_count(example) == element_count(field)
                                                  : example == field;
}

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

std::vector<Moments> moments_by_feature(const IdxArray& array, int64_t count, int64_t run) {
  std::vector<Moments> moments(count);
  // Welford's sums, which keep a constant exact. Until the end, `deviation` holds the squares.
  std::vector<double> seen(count);
  for (int64_t i = 0, size = element_count(array.shape); i < size; ++i) {
    const int64_t feature = i / run % count;
    auto& [mean, squares] = moments[feature];
    const double value = array[i];
    const double offset = value - mean;
    mean += offset / ++seen[feature];
    squares += offset * (value - mean);
  }
  for (Moments& each : moments) each.deviation = std::sqrt(each.deviation / seen[0]);
  return moments;
}

bool Preparation::fits(const Network& network) const {
  const Field& input = network.fields[input_field];
  const int64_t labels = element_count(network.fields[labels_field].shape);
  const auto none_or = [](const auto& list, int64_t size) {
    return list.empty() || std::ssize(list) == size;
  };
  return none_or(features, FeatureLayout(input).count) &&
         std::ssize(targets) == (is_regression(network) ? labels : 0) &&
         none_or(columns, element_count(input.shape)) && none_or(label_columns, labels) &&
         std::ssize(class_names) <= network.classes;
}

void Dataset::limit_and_measure(const Network& network, int64_t examples) {
  for (Split* split : {&train, &test}) keep_examples(*split, examples, network.data != "text");
  if (train.size() == 0) return;
  scaling = moments_of(train);
  if (!is_regression(network)) return;
  preparation.targets = moments_by_feature(train.fields[labels_field],
                                           element_count(network.fields[labels_field].shape), 1);
  require(std::ranges::max(preparation.targets, {}, &Moments::deviation).deviation > 0,
          "{}: the {} training examples all have the same label, so there is nothing to learn",
          source, train.size());
}

void Dataset::copy_examples(const Split& split, std::span<const int64_t> indices,
                            Batch& batch) const {
  for (size_t field = 0; field < batch.size(); ++field) {
    const std::span<const Moments> scales = scales_of(*this, field, batch[field].dtype);
    const size_t width = batch[field].count() / batch[field].shape[0];
    // An image's features are its channels, whose elements lie together.
    const size_t run =
        scales.size() == 1 || batch[field].shape.size() > 3 ? width / scales.size() : 1;
    std::visit(
        [&](const auto& elements) {
          double* next = batch[field].values.data();
          for (const int64_t index : indices) {
            for (size_t first = 0; first < width; first += run) {
              const auto [mean, deviation] = scales[first / run % scales.size()];
              const double gain = deviation > 0 ? 1 / deviation : 1;
              // Through f32, so that the float64 reference trains on the very same numbers.
              for (const double element : std::span(elements).subspan(index * width + first, run)) {
                *next++ = float((element - mean) * gain);
              }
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
  data.limit_and_measure(network, request.examples);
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
