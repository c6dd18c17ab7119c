#include "harness/tensors/formats.hpp"

#include <algorithm>

namespace lockstep::formats {
namespace {

void require_room(const Dump& dump) {
  require(dump.tensors.size() + dump.skipped.size() < max_entries, "it has more than {} entries",
          max_entries);
}

}  // namespace

void add(Dump& dump, DumpTensor tensor) {
  require_room(dump);
  require(tensor.shape.size() <= max_rank, "it has more than {} axes", max_rank);
  // Even an empty tensor's other sizes must not overflow when they are multiplied.
  Shape sizes = tensor.shape;
  std::erase(sizes, 0);
  element_count(sizes);
  dump.tensors.push_back(std::move(tensor));
}

void skip(Dump& dump, std::string name, std::string_view reason) {
  require_room(dump);
  dump.skipped.push_back({std::move(name), std::string(reason)});
}

void require_plausible(double unpacked_bytes, const std::filesystem::path& file) {
  constexpr double free_bytes = 1 << 30;
  constexpr double best_ratio = 1100;  // deflate reaches 1032
  const auto size = double(std::filesystem::file_size(file));
  require(unpacked_bytes <= free_bytes + best_ratio * size,
          "its {:.0f} bytes claim to hold {:.3g} GB, and the limit is 1 GiB plus {} times its size",
          size, unpacked_bytes / 1e9, best_ratio);
}

bool is_clutter(const std::filesystem::path& relative) {
  return std::any_of(relative.begin(), relative.end(), [](const std::filesystem::path& part) {
    return part == "__MACOSX" || part == ".DS_Store" || part == ".git" ||
           part == ".ipynb_checkpoints" || part.native().starts_with("._");
  });
}

size_t unpack_lzf(std::span<const uint8_t> packed, std::span<uint8_t> output) {
  size_t in = 0;
  size_t out = 0;
  while (in < packed.size()) {
    // The top three bits of a control byte are 0 for a literal run, and else a match's length.
    const size_t control = packed[in++];
    size_t length = control >> 5;
    if (length == 0) {
      length = control + 1;
      if (length > packed.size() - in || length > output.size() - out) return 0;
      for (; length > 0; --length) output[out++] = packed[in++];
      continue;
    }
    if (packed.size() - in < (length == 7 ? 2U : 1U)) return 0;
    if (length == 7) length += packed[in++];
    length += 2;
    const size_t distance = ((control & 31) << 8) + packed[in++] + 1;
    if (distance > out || length > output.size() - out) return 0;
    for (; length > 0; --length, ++out) output[out] = output[out - distance];
  }
  return out;
}

}  // namespace lockstep::formats
