// A serialized TensorProto, as in the .pb files of ONNX's test layout. It is decoded whole.

#include <bit>

#include "engine/base/file.hpp"
#include "harness/tensors/formats.hpp"
#include "harness/tensors/onnx_tensor.hpp"
#include "harness/tensors/other_files.hpp"

namespace lockstep::formats {

void add_onnx_tensor(Dump& dump, const std::string& name, const std::filesystem::path& file) {
  require(std::filesystem::file_size(file) <= max_onnx_file,
          "an ONNX tensor may have up to {} bytes; save a larger one as .npy", max_onnx_file);
  const model::OnnxTensor tensor = model::decode_onnx_tensor(read_file(file));
  if (tensor.type == ElementType::string) return add(dump, strings(name, read_file(file)));
  require(model::element_bytes(tensor.type) > 0,
          "its element type, {}, is not one that Lockstep reads from ONNX", to_string(tensor.type));
  // Decoding it again keeps a folder of these files out of memory.
  add(dump,
      {.name = name,
       .inner_name = tensor.name,
       .type = tensor.type,
       .shape = tensor.shape,
       .swapped = std::endian::native != std::endian::little,
       .open = [file] { return memory_source(model::decode_onnx_tensor(read_file(file)).bytes); }});
}

}  // namespace lockstep::formats
