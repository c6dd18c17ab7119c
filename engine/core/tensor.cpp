#include "engine/core/tensor.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "engine/core/error.hpp"

namespace lockstep {

int64_t element_count(const Shape& shape) {
  constexpr int64_t limit = int64_t{1} << 48;  // leaves room to multiply by an element's size
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) fail("shape {} has a negative size", to_string(shape));
    if (size > 0 && count > limit / size) fail("shape {} has too many elements", to_string(shape));
    count *= size;
  }
  return count;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const int64_t size : shape) text += fmt::format("{}{}", text.size() > 1 ? "," : "", size);
  return text + "]";
}

Shape position_of(int64_t flat, const Shape& shape) {
  Shape position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    position[axis] = flat % shape[axis];
    flat /= shape[axis];
  }
  return position;
}

std::string to_string(const TensorType& type) {
  return fmt::format("{}{}", info(type.dtype).name, to_string(type.shape));
}

void require_fits_in_memory(std::string_view name, const TensorType& type) {
  static const double memory = double(sysconf(_SC_PHYS_PAGES)) * double(sysconf(_SC_PAGESIZE));
  const double needed = double(type.count()) * sizeof(double);
  if (needed <= memory) return;
  fail("'{}' has shape {}, which takes {:.0f} GB, and this machine has {:.0f} GB", name,
       to_string(type.shape), needed / 1e9, memory / 1e9);
}

Tensor::Tensor(const TensorType& type, std::vector<double> elements) : dtype(type.dtype) {
  if (int64_t(elements.size()) != type.count()) {
    fail("{} values do not fill a {} tensor", elements.size(), to_string(type));
  }
  shape = type.shape;
  values = std::move(elements);
  if (dtype != DType::f64) info(dtype).decode(encode().data(), values);
}

Tensor Tensor::decode(const TensorType& type, const void* storage) {
  Tensor tensor(type);
  info(type.dtype).decode(storage, tensor.values);
  return tensor;
}

std::vector<std::byte> Tensor::encode() const {
  std::vector<std::byte> storage(values.size() * info(dtype).bytes);
  info(dtype).encode(values, storage.data());
  return storage;
}

bool Tensor::finite() const {
  return std::ranges::all_of(values, [](double value) { return std::isfinite(value); });
}

bool identical(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() &&
         std::ranges::equal(std::as_bytes(std::span(a.values)), std::as_bytes(std::span(b.values)));
}

}  // namespace lockstep
