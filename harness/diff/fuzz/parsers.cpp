// A libFuzzer target for each parser of ours, chosen by LOCKSTEP_FUZZ_PARSER when it is compiled.
// Any input may be refused with InputError. Anything else is a finding.

#include "harness/diff/name_map.hpp"
#include "harness/tensors/formats.hpp"
#include "harness/tensors/tensor_reader.hpp"

namespace lockstep::fuzz {

/// What a parser accepts must be readable, so an error here is not caught.
void read_all(const Dump& dump) noexcept {
  for (const DumpTensor& tensor : dump.tensors) {
    std::vector<double> values(tensor.count());
    TensorReader(tensor).read(0, values);
  }
}

void npy(const std::string& bytes) {
  Dump dump;
  formats::add_npy(dump, "tensor", [&] { return memory_source(bytes); }, std::ssize(bytes));
  read_all(dump);
}

void safetensors(const std::string& bytes) {
  Dump dump;
  formats::add_safetensors(dump, [&] { return memory_source(bytes); }, std::ssize(bytes));
  read_all(dump);
}

void name_map(const std::string& bytes) { parse_name_map(bytes, "map"); }

}  // namespace lockstep::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chose the name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    lockstep::fuzz::LOCKSTEP_FUZZ_PARSER({data, data + size});
  } catch (const lockstep::InputError&) {
    return 0;
  }
  return 0;
}
