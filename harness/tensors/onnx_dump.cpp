// A serialized TensorProto, as in the .pb files of ONNX's test layout. It is decoded whole.

#include <bit>
#include <map>

#include "engine/base/file.hpp"
#include "harness/tensors/formats.hpp"
#include "harness/tensors/onnx_tensor.hpp"

namespace lockstep::formats {

void add_onnx_tensor(Dump& dump, const std::string& name, const std::filesystem::path& file) {
  using Onnx = model::ElementType;
  using enum StoredType;
  static const std::map<Onnx, StoredType> types{
      {Onnx::f64, f64}, {Onnx::f32, f32}, {Onnx::f16, f16},         {Onnx::bf16, bf16},
      {Onnx::i8, i8},   {Onnx::i16, i16}, {Onnx::i32, i32},         {Onnx::i64, i64},
      {Onnx::u8, u8},   {Onnx::u16, u16}, {Onnx::boolean, boolean}, {Onnx::u32, u32},
      {Onnx::u64, u64}};
  require(std::filesystem::file_size(file) <= max_onnx_file,
          "an ONNX tensor may have up to {} bytes; save a larger one as .npy", max_onnx_file);
  const model::OnnxTensor tensor = model::decode_onnx_tensor(read_file(file));
  if (tensor.type == Onnx::string) return skip(dump, name, "text");
  const auto type = types.find(tensor.type);
  require(type != types.end(), "its element type, {}, is not one that Lockstep reads from ONNX",
          to_string(tensor.type));
  // Decoding it again keeps a folder of these files out of memory.
  add(dump,
      {.name = name,
       .inner_name = tensor.name,
       .type = type->second,
       .shape = tensor.shape,
       .swapped = std::endian::native != std::endian::little,
       .open = [file] { return memory_source(model::decode_onnx_tensor(read_file(file)).bytes); }});
}

}  // namespace lockstep::formats
