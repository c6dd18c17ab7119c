// Reads a dumped tensor an element at a time, for the rules that look twice at a few tensors.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "harness/tensors/tensor_reader.hpp"

namespace lockstep {

class ElementReader {
 public:
  explicit ElementReader(const DumpTensor& tensor) : reader_(tensor), count_(tensor.count()) {}

  /// Indices should rise, since a compressed file cannot go back cheaply.
  double operator[](int64_t index) {
    if (index < first_ || index >= first_ + std::ssize(block_)) load(index);
    return block_[index - first_];
  }

  /// Some thousands of elements from `first` on, until the next read.
  std::span<const double> load(int64_t first) {
    first_ = first;
    block_.resize(std::min<int64_t>(1 << 13, count_ - first));
    reader_.read(first, block_);
    return block_;
  }

 private:
  TensorReader reader_;
  int64_t count_;
  int64_t first_ = 0;
  std::vector<double> block_;
};

}  // namespace lockstep
