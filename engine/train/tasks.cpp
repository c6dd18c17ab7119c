// Seeded tasks for the networks that no packaged data set fits.

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/base/hash.hpp"
#include "engine/base/text.hpp"
#include "engine/core/random.hpp"
#include "engine/train/sources.hpp"

namespace lockstep {
namespace {

/// The elements of each of a task's fields, in the task's order.
using Example = std::vector<std::vector<double>>;

/// A point near a corner of a square, labelled by whether its two signs differ.
Example xor_point(const Shape&, Random& random) {
  const int64_t a = random.below(2);
  const int64_t b = random.below(2);
  return {{double(2 * a - 1) + random.uniform(-0.5, 0.5),
           double(2 * b - 1) + random.uniform(-0.5, 0.5)},
          {double(a ^ b)}};
}

/// The label is the sign of a sum to which the words, the category and the numbers all add. Word 0
/// is padding, word 1 turns the next one round, and the others count +1 if even and -1 if odd.
Example review(const Shape& input, Random& random) {
  std::vector<double> words(element_count(input));
  const int64_t length = 1 + random.below(std::ssize(words));
  double score = 0;
  for (int64_t i = 0; i < length; ++i) {
    const int64_t word = random.below(5) == 0 ? 1 : 2 + random.below(18);
    words[i] = double(word);
    if (word > 1) score += (word % 2 == 0) == (i > 0 && words[i - 1] == 1) ? -1 : 1;
  }
  const auto category = double(random.below(5));
  std::vector<double> numbers{random.uniform(-2, 2), random.uniform(-2, 2), random.uniform(-2, 2)};
  score += category - 2 + numbers[0] - std::abs(numbers[1]) + 1;
  return {words, {score > 0 ? 1.0 : 0.0}, {double(length)}, {category}, numbers};
}

enum Figure : uint8_t { rectangle, triangle, circle, nothing };

/// Images [channels, height, width] of faint noise, to draw on.
class Canvas {
 public:
  Canvas(const Shape& shape, Random& random) : image_(shape), random_(random) {
    require(shape.size() == 3 && std::min(shape[1], shape[2]) >= 24,
            "the task needs images [channels,height,width] of at least 24 pixels each way");
    for (double& pixel : image_.values) pixel = random.uniform(0, 0.2);
  }

  const std::vector<double>& pixels() const { return image_.values; }

  /// Draws somewhere within a square, and returns the figure's left, top, right and bottom pixels.
  std::array<int64_t, 4> draw(Figure figure, int64_t left, int64_t top, int64_t side) {
    const int64_t width = side / 2 + random_.below(side / 3);
    const int64_t height = figure == circle ? width : side / 2 + random_.below(side / 3);
    left += random_.below(side - width + 1);
    top += random_.below(side - height + 1);
    for (int64_t channel = 0; channel < image_.shape[0]; ++channel) {
      const double brightness = random_.uniform(0.5, 1);
      for (int64_t i = 0; i < height * width; ++i) {
        const int64_t row = i / width;
        // From -1 to 1 across the figure.
        const double x = double(2 * (i % width) + 1) / double(width) - 1;
        const double y = double(2 * row + 1) / double(height) - 1;
        const bool inside = figure == rectangle ||
                            (figure == triangle && 2 * std::abs(x) <= y + 1) ||
                            (figure == circle && x * x + y * y <= 1);
        if (inside) image_(channel, top + row, left + i % width) = brightness;
      }
    }
    return {left, top, left + width - 1, top + height - 1};
  }

 private:
  Array<double> image_;
  Random& random_;
};

Example one_figure(const Shape& input, Random& random) {
  Canvas canvas(input, random);
  const auto figure = Figure(random.below(3));
  canvas.draw(figure, 0, 0, std::min(input[1], input[2]));
  return {canvas.pixels(), {double(figure)}};
}

/// A figure or nothing in each quarter, a box that is up to 2 pixels off for each, and how far each
/// of its edges is from the figure's, in units of 2 pixels.
Example scene(const Shape& input, Random& random) {
  Canvas canvas(input, random);
  const int64_t side = std::min(input[1], input[2]) / 2;
  Example example(4);
  for (int64_t quarter = 0; quarter < 4; ++quarter) {
    const auto figure = Figure(random.below(4));
    example[1].push_back(figure);
    for (const int64_t edge : canvas.draw(figure, quarter % 2 * side, quarter / 2 * side, side)) {
      const int64_t proposed = std::clamp<int64_t>(edge + random.below(5) - 2, 0, 2 * side - 1);
      example[2].push_back(double(proposed));
      example[3].push_back(figure == nothing ? 0 : double(edge - proposed) / 2);
    }
  }
  example[0] = canvas.pixels();
  return example;
}

struct Task {
  std::string name;
  std::vector<std::string> fields;
  int64_t size;  ///< Of the training split. The test split has a quarter of that.
  Example (*draw)(const Shape& input, Random&);
};

const std::vector<Task> tasks{
    {"xor", {"input", "labels"}, 1024, xor_point},
    {"reviews", {"input", "labels", "length", "category", "numbers"}, 8192, review},
    {"figures", {"input", "labels"}, 1024, one_figure},
    {"scenes", {"input", "labels", "boxes", "offsets"}, 2048, scene},
};

Split generate(const Network& network, const Task& task, int64_t size, Random random) {
  std::vector<std::vector<float>> fields(network.fields.size());
  for (int64_t n = 0; n < size; ++n) {
    const Example example = task.draw(network.fields[input_field].shape, random);
    for (size_t i = 0; i < fields.size(); ++i) {
      const Field& field = network.fields[i];
      const auto own = std::ranges::find(task.fields, field.name);
      require(own != task.fields.end(), "{}", unknown_name("field", field.name, task.fields));
      const std::vector<double>& elements = example[own - task.fields.begin()];
      require(std::ssize(elements) == element_count(field.shape),
              "the task has {} values in each example's '{}'", elements.size(), field.name);
      fields[i].insert(fields[i].end(), elements.begin(), elements.end());
    }
  }
  return split_of(network, std::move(fields));
}

}  // namespace

Dataset generated_dataset(const Network& network, uint32_t seed) {
  const Task& task = *std::ranges::find(tasks, network.data, &Task::name);
  const auto split = [&](int64_t size, const char* name) {
    return generate(network, task, size, Random(seed, stream_named(task.name + name)));
  };
  return network.file.at("data").blame(
      [&] {
        return Dataset{.source = fmt::format("the seeded {} task", task.name),
                       .train = split(task.size, ".train"),
                       .test = split(task.size / 4, ".test")};
      },
      fmt::format("the {} data does not fit: ", task.name));
}

}  // namespace lockstep
