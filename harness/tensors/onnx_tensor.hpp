// ONNX's TensorProto, as in the `.pb` files of its test layout and in a model's weights.
#pragma once

#include <string>
#include <string_view>

#include "engine/core/tensor.hpp"

namespace lockstep::model {

/// Numbered as in ONNX. Later numbers, such as those of 8-bit floats, may occur too.
enum class ElementType : uint8_t {
  undefined,
  f32,
  u8,
  i8,
  u16,
  i16,
  i32,
  i64,
  string,
  boolean,
  f16,
  f64,
  u32,
  u64,
  c64,
  c128,
  bf16,
};

/// "f32", "bool", or "type 17" for a number that has no name here.
std::string to_string(ElementType type);
/// 0 for a type that is not decoded: strings, complex numbers, and 8-bit and 4-bit floats.
size_t element_bytes(ElementType type);

struct OnnxTensor {
  std::string name;  ///< May be empty.
  ElementType type = ElementType::undefined;
  Shape shape;
  /// Exactly the elements, row-major and little-endian. Empty if the type is not decoded.
  std::string bytes;
};

/// Takes the elements from whichever field holds them. Throws InputError, without a file's name, if
/// the bytes are no TensorProto, if the data and the shape disagree, or if the data is external.
/// Memory stays within a fixed multiple of the bytes given, whatever sizes they claim.
OnnxTensor decode_onnx_tensor(std::string_view serialized);

}  // namespace lockstep::model
