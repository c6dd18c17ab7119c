// The readers behind `open_dump`. Each checks its headers against the size of the file, and adds
// what it finds to a dump. They throw InputError, and the caller adds the file's name.
#pragma once

#include "engine/base/error.hpp"
#include "harness/tensors/dump.hpp"

namespace lockstep::formats {

// docs/diff.md states these limits.
constexpr size_t max_entries = 200'000;
constexpr size_t max_rank = 32;
constexpr int max_nesting = 32;
constexpr int64_t max_npy_header = 1 << 20;
constexpr int64_t max_safetensors_header = 1 << 25;
constexpr int64_t max_hdf5_chunk = 1 << 30;
constexpr int64_t max_onnx_file = 1 << 28;

constexpr std::string_view npy_magic = "\x93NUMPY";
constexpr const char* pickle_advice =
    "a pickle, which Lockstep never runs. Save plain arrays instead: numpy.savez(file, "
    "**{name: tensor.detach().cpu().numpy()}), or safetensors.torch.save_file(tensors, file)";

void add_npy(Dump& dump, const std::string& name, const OpenBytes& open, int64_t size);
void add_safetensors(Dump& dump, const OpenBytes& open, int64_t size);
void add_npz(Dump& dump, const std::filesystem::path& file);
void add_hdf5(Dump& dump, const std::filesystem::path& file);
void add_onnx_tensor(Dump& dump, const std::string& name, const std::filesystem::path& file);

/// These two hold a dump to the limits.
void add(Dump& dump, DumpTensor tensor);
void add(Dump& dump, SkippedEntry entry);

inline SkippedEntry without_numbers(std::string name, std::string reason) {
  return {std::move(name), std::move(reason), false};
}

/// The same for every path and link to a file.
std::string identity_of(const std::filesystem::path& file);

/// The header that follows a little-endian length of `digits` bytes at `offset`.
std::string read_header(ByteSource& source, int64_t size, int64_t offset, int64_t digits,
                        int64_t limit);

/// Refuses a file that claims more than any correct compression could put in it.
void require_plausible(double unpacked_bytes, const std::filesystem::path& file);

/// Whether a path has a part such as .DS_Store, ._0.npy or __MACOSX, which systems leave about.
bool is_clutter(const std::filesystem::path& relative);

/// Runs `work`, and puts `place` before the message of any InputError.
template <class Work>
auto at_place(std::string_view place, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    fail("{}: {}", place, error.what());
  }
}

}  // namespace lockstep::formats
