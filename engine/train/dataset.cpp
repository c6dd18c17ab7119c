#include "engine/train/dataset.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/core/hash.hpp"
#include "engine/core/random.hpp"
#include "engine/core/text.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* fashion_mnist_folder = "/usr/share/datasets/fashion-mnist";

/// Finds "train-images-idx3-ubyte" also as it is after unpacking ("train-images.idx3-ubyte"),
/// gzipped, with a data set's prefix ("emnist-digits-train-..."), or with "test" for "t10k".
fs::path find_idx_file(const fs::path& folder, const std::string& usual_name) {
  std::vector<std::string> matches;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    std::string name = entry.path().filename().string();
    if (name.starts_with('.') || entry.is_directory()) continue;
    std::ranges::transform(name, name.begin(), [](unsigned char c) {
      return c == '.' || c == '_' ? '-' : char(std::tolower(c));
    });
    if (name.ends_with("-gz")) name.resize(name.size() - 3);
    if (const size_t test = name.rfind("test-"); test != std::string::npos) {
      name.replace(test, 4, "t10k");
    }
    if (name.ends_with(usual_name)) matches.push_back(entry.path().filename().string());
  }
  require(!matches.empty(), "{}: no file here is named {} or {}.gz", folder.string(), usual_name,
          usual_name);
  std::ranges::sort(matches);
  // Copies of one file, packed and unpacked, share whatever stands before the usual name.
  const auto prefix = [&](const std::string& name) {
    const size_t ending = name.ends_with(".gz") || name.ends_with(".GZ") ? 3 : 0;
    return name.substr(0, name.size() - std::min(name.size(), ending + usual_name.size()));
  };
  require(std::ranges::all_of(matches,
                              [&](const auto& name) { return prefix(name) == prefix(matches[0]); }),
          "{}: several data sets are here ({}); keep each in its own folder", folder.string(),
          join(matches));
  return folder / matches[0];
}

/// A network may take each example flat, and sizes of 1 do not matter. Other shapes must agree.
bool fits(Shape example, Shape input) {
  std::erase(example, 1);
  std::erase(input, 1);
  return input.size() <= 1 || example.size() <= 1 ? element_count(example) == element_count(input)
                                                  : example == input;
}

Split read_split(const Network& network, const fs::path& folder, const std::string& name) {
  const fs::path images_file = find_idx_file(folder, name + "-images-idx3-ubyte");
  const fs::path labels_file = find_idx_file(folder, name + "-labels-idx1-ubyte");
  Split split{read_idx(images_file), {}};
  const Shape& shape = split.examples.shape;
  const Shape example(shape.begin() + 1, shape.end());
  require(fits(example, network.input), "{}: offset {}: examples have shape {}, but {} takes {}",
          images_file.string(), IdxArray::offset_of_size(1), to_string(example), network.name,
          to_string(network.input));

  const IdxArray labels = read_idx(labels_file);
  require(labels.shape[0] == shape[0] && element_count(labels.shape) == shape[0],
          "{}: offset {}: the labels have shape {}, but {} holds {} examples", labels_file.string(),
          IdxArray::offset_of_size(0), to_string(labels.shape), images_file.filename().string(),
          shape[0]);
  for (int64_t i = 0; i < shape[0]; ++i) {
    const double label = labels[i];
    if (label < 0 || label >= double(network.classes) || label != std::floor(label)) {
      fail("{}: offset {}: label {} is not one of {}'s classes, 0 to {}", labels_file.string(),
           labels.offset_of(i), label, network.name, network.classes - 1);
    }
    split.labels.push_back(int32_t(label));
  }
  return split;
}

Dataset read_folder(const Network& network, const fs::path& folder, Splits splits) {
  require(fs::is_directory(folder), "{}: not a folder; --data takes a folder of IDX files",
          folder.string());
  Dataset data{.source = folder.string()};
  if (splits == Splits::both) {
    data.train = read_split(network, folder, "train");
    data.scaling = moments_of(data.train);
  }
  data.test = read_split(network, folder, "t10k");
  return data;
}

/// Points near the corners of a square, labelled by whether their two signs differ.
Split xor_split(int64_t size, Random random) {
  std::vector<float> points;
  std::vector<int32_t> labels;
  for (int64_t i = 0; i < size; ++i) {
    const int64_t a = random.below(2);
    const int64_t b = random.below(2);
    for (const int64_t bit : {a, b}) {
      points.push_back(float(double(2 * bit - 1) + random.uniform(-0.5, 0.5)));
    }
    labels.push_back(int32_t(a ^ b));
  }
  return {{{size, 2}, std::move(points)}, std::move(labels)};
}

}  // namespace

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
      split.examples.values);
}

bool is_far_from(const Moments& expected, const Moments& found, int64_t examples) {
  // An example's elements may all move together, so only whole examples count as samples.
  const double limit = 0.25 + 3 / std::sqrt(double(examples));
  return std::abs(found.mean - expected.mean) > limit * expected.deviation ||
         found.deviation > (1 + limit) * expected.deviation ||
         expected.deviation > (1 + limit) * found.deviation;
}

void Dataset::copy_examples(const Split& split, std::span<const int64_t> indices,
                            std::span<double> batch) const {
  const double gain = scaling.deviation > 0 ? 1 / scaling.deviation : 1;
  std::visit(
      [&](const auto& elements) {
        const size_t width = elements.size() / split.labels.size();
        double* next = batch.data();
        for (const int64_t index : indices) {
          // Through f32, so that the float64 reference trains on the very same numbers.
          for (const double element : std::span(elements).subspan(index * width, width)) {
            *next++ = float((element - scaling.mean) * gain);
          }
        }
      },
      split.examples.values);
}

std::vector<int64_t> in_order(int64_t count) {
  std::vector<int64_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

Dataset load_dataset(const Network& network, const fs::path& folder, uint32_t seed, Splits splits) {
  if (!folder.empty()) return read_folder(network, folder, splits);
  if (network.data == DataSource::fashion_mnist) {
    require(fs::is_directory(fashion_mnist_folder),
            "{} is missing: install the package dataset-fashion-mnist, or give --data a folder of "
            "IDX files",
            fashion_mnist_folder);
    return read_folder(network, fashion_mnist_folder, splits);
  }
  if (element_count(network.input) != 2) {
    network.file.at("input").reject("the xor data has 2 values in each example");
  }
  Dataset data{.source = "generated xor points",
               .train = xor_split(1024, Random(seed, stream_named("xor.train"))),
               .test = xor_split(256, Random(seed, stream_named("xor.test")))};
  data.scaling = moments_of(data.train);
  return data;
}

}  // namespace lockstep
