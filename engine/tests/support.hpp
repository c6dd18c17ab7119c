#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "engine/base/error.hpp"
#include "engine/base/file.hpp"
#include "engine/core/random.hpp"

namespace lockstep {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

/// A folder that lasts as long as one test.
class Scratch {
 public:
  Scratch() {
    std::string name = std::filesystem::temp_directory_path() / "lockstep-test-XXXXXX";
    path_ = mkdtemp(name.data());
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }
  std::string operator/(std::string_view name) const { return path_ / name; }
  std::string write(std::string_view name, std::string_view contents) const {
    write_file(path_ / name, contents);
    return path_ / name;
  }

 private:
  std::filesystem::path path_;
};

/// The message of the error that `work` throws.
template <class Error = InputError, class Work>
std::string error_of(Work work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

/// `text` with its first `from` replaced. It is a mistake in the test if there is none.
inline std::string replaced(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

/// An IDX file of unsigned bytes, or of another `type`.
inline std::string idx_file(const std::vector<uint32_t>& shape, const std::string& data,
                            char type = 0x08) {
  std::string file{0, 0, type, char(shape.size())};
  for (const uint32_t size : shape) {
    for (int shift = 24; shift >= 0; shift -= 8) file += char(size >> shift);
  }
  return file + data;
}

/// IDX files for `small_network`: noise, with one third of each example brighter, which is its
/// class.
inline void write_examples(const Scratch& scratch, const std::string& prefix, uint32_t size,
                           double gain = 1) {
  Random random(size, 0);
  std::string images;
  std::string labels;
  for (uint32_t i = 0; i < size; ++i) {
    labels += char(random.below(3));
    for (int pixel = 0; pixel < 84; ++pixel) {
      const int64_t brightness = random.below(100) + (pixel / 28 == labels.back() ? 100 : 0);
      images += char(uint8_t(gain * double(brightness)));
    }
  }
  scratch.write(prefix + "-images-idx3-ubyte", idx_file({size, 2, 7, 6}, images));
  scratch.write(prefix + "-labels-idx1-ubyte", idx_file({size}, labels));
}

/// Every kind of layer, with a branch, in a network that is quick to run.
constexpr const char* small_network = R"(input = [2, 7, 6]
classes = 3
batch = 4

[optimizer]
type = "adam"
learning_rate = 0.01

[[layer]]
name = "conv"
type = "conv2d"
filters = 4
kernel = [3, 2]
pads = [1, 0, 1, 1]

[[layer]]
name = "norm"
type = "batch_norm"

[[layer]]
type = "relu"

[[layer]]
type = "add"
with = "conv"

[[layer]]
type = "max_pool2d"
kernel = 2

[[layer]]
name = "hidden"
type = "linear"
features = 9

[[layer]]
type = "center_loss"
alpha = 0.5
lambda = 0.1

[[layer]]
type = "dropout"
ratio = 0.25

[[layer]]
name = "logits"
type = "linear"
features = 3

[[layer]]
type = "softmax"

[[layer]]
type = "cross_entropy"
)";

}  // namespace lockstep
