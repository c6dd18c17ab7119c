#pragma once

#include <filesystem>
#include <variant>
#include <vector>

#include "engine/core/tensor.hpp"

namespace lockstep {

/// The contents of an IDX file, the format of MNIST, or any other array of examples. Bytes stay
/// bytes, to keep images small.
struct IdxArray {
  Shape shape;
  std::variant<std::vector<uint8_t>, std::vector<float>, std::vector<double>> values;
  size_t element_bytes = 1;

  double operator[](int64_t flat) const {
    return std::visit([&](const auto& elements) { return double(elements[flat]); }, values);
  }
  /// Where a size or an element is in the uncompressed file, for messages.
  static size_t offset_of_size(size_t axis) { return 4 + 4 * axis; }
  size_t offset_of(int64_t flat) const {
    return offset_of_size(shape.size()) + size_t(flat) * element_bytes;
  }
};

/// Reads a plain or gzipped file. Throws InputError with the file, the offset and the cause.
IdxArray read_idx(const std::filesystem::path& file);

}  // namespace lockstep
