#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "harness/tensors/tensor_reader.hpp"

namespace lockstep {

/// Calls `visit` with the reader, the first index and the values of each block.
void each_block_of(const DumpTensor& tensor, const auto& visit) {
  constexpr int64_t block = 1 << 13;
  TensorReader reader(tensor);
  std::vector<double> values;
  for (int64_t first = 0; first < tensor.count(); first += block) {
    values.resize(std::min(block, tensor.count() - first));
    reader.read(first, values);
    visit(reader, first, std::span<const double>(values));
  }
}

}  // namespace lockstep
