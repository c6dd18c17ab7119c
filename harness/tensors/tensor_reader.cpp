#include "harness/tensors/tensor_reader.hpp"

#include <algorithm>

#include "harness/tensors/formats.hpp"
#include "harness/tensors/window.hpp"

namespace lockstep {
namespace {

DType nearest_dtype(StoredType type) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    if (info(dtype).name == info(type).name) return dtype;
  }
  if (!is_real(type)) return DType::i32;
  return info(type).bytes == 1 ? DType::f32 : DType::f64;
}

}  // namespace

TensorReader::TensorReader(const DumpTensor& tensor)
    : type_(info(tensor.type)),
      swapped_(tensor.swapped),
      place_(fmt::format("{}: {}", tensor.file, tensor.name)),
      source_(formats::at_place(place_, tensor.open)) {
  if (!tensor.column_major) return;
  // The two parts of a complex number stay together.
  const Shape shape(tensor.shape.begin(), tensor.shape.end() - (tensor.complex ? 1 : 0));
  source_ = from_column_major(std::move(source_), shape, type_.bytes * (tensor.complex ? 2 : 1));
}

void TensorReader::read(int64_t first, std::span<double> values) {
  piece_.resize(values.size() * type_.bytes);
  formats::at_place(place_, [&] { source_->read(first * type_.bytes, piece_); });
  for (auto element = piece_.begin(); swapped_ && element != piece_.end(); element += type_.bytes) {
    std::reverse(element, element + type_.bytes);
  }
  type_.decode(piece_.data(), values);
}

Tensor DumpTensor::read() const {
  const TensorType wanted{nearest_dtype(type), shape};
  require_fits_in_memory(name, wanted);
  Tensor tensor(wanted);
  TensorReader(*this).read(0, tensor.values);
  return tensor;
}

}  // namespace lockstep
