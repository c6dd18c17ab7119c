#include "engine/io/idx.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <memory>

#include "engine/base/error.hpp"

namespace lockstep {
namespace {

/// A file's bytes, uncompressed if it is gzipped.
class Source {
 public:
  explicit Source(const std::filesystem::path& file)
      : file_(file.string()), stream_(gzopen(file.c_str(), "rb"), gzclose) {
    if (!stream_) fail("{}: cannot read it: {}", file_, std::strerror(errno));
  }

  /// Up to `wanted` bytes. Memory grows with what arrives, since a header may claim anything.
  std::vector<uint8_t> take_up_to(size_t wanted) {
    constexpr size_t block = 1 << 20;
    std::vector<uint8_t> bytes;
    while (bytes.size() < wanted) {
      const size_t start = bytes.size();
      bytes.resize(std::min(wanted, start + block));
      const int got = gzread(stream_.get(), &bytes[start], unsigned(bytes.size() - start));
      bytes.resize(start + std::max(got, 0));
      offset_ += std::max(got, 0);
      int status = Z_OK;
      std::string_view problem = gzerror(stream_.get(), &status);
      if (problem.starts_with(file_ + ": ")) problem.remove_prefix(file_.size() + 2);
      if (status != Z_OK) reject(offset_, fmt::format("cannot unpack it: {}", problem));
      if (got <= 0) break;
    }
    return bytes;
  }

  std::vector<uint8_t> take(size_t wanted, std::string_view what) {
    std::vector<uint8_t> bytes = take_up_to(wanted);
    if (bytes.size() < wanted) {
      reject(offset_, fmt::format("the file ends after {} of the {} bytes of {}", bytes.size(),
                                  wanted, what));
    }
    return bytes;
  }

  [[noreturn]] void reject(size_t offset, std::string_view cause) const {
    fail("{}: offset {}: {}", file_, offset, cause);
  }

 private:
  std::string file_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> stream_;
  size_t offset_ = 0;
};

template <class T>
T big_endian(const uint8_t* bytes) {
  std::array<uint8_t, sizeof(T)> native{};
  std::copy_n(bytes, sizeof(T), native.begin());
  if (std::endian::native == std::endian::little) std::ranges::reverse(native);
  return std::bit_cast<T>(native);
}

struct IdxType {
  uint8_t code;
  size_t bytes;
  float (*decode)(const uint8_t*);
};

template <class T>
constexpr IdxType element_type(uint8_t code) {
  return {code, sizeof(T), [](const uint8_t* bytes) { return float(big_endian<T>(bytes)); }};
}

constexpr uint8_t unsigned_byte = 0x08;
constexpr std::array element_types{
    element_type<uint8_t>(unsigned_byte), element_type<int8_t>(0x09), element_type<int16_t>(0x0B),
    element_type<int32_t>(0x0C),          element_type<float>(0x0D),  element_type<double>(0x0E)};

Shape read_shape(Source& source, size_t rank) {
  if (rank == 0) source.reject(3, "the header gives no dimensions");
  const std::vector<uint8_t> sizes = source.take(4 * rank, "its sizes");
  Shape shape;
  for (size_t axis = 0; axis < rank; ++axis) {
    shape.push_back(big_endian<uint32_t>(&sizes[4 * axis]));
    if (shape.back() == 0) source.reject(IdxArray::offset_of_size(axis), "a size is 0");
  }
  try {
    element_count(shape);
  } catch (const InputError& error) {
    source.reject(IdxArray::offset_of_size(0), error.what());
  }
  return shape;
}

}  // namespace

IdxArray read_idx(const std::filesystem::path& file) {
  Source source(file);
  const std::vector<uint8_t> magic = source.take(4, "an IDX header");
  if (magic[0] == 0x1f && magic[1] == 0x8b) source.reject(0, "it is gzipped twice: unpack it once");
  if (magic[0] != 0 || magic[1] != 0) {
    source.reject(0, fmt::format("not an IDX file: it starts with {:02x} {:02x}, not 00 00",
                                 magic[0], magic[1]));
  }
  const auto* type = std::ranges::find(element_types, magic[2], &IdxType::code);
  if (type == element_types.end()) {
    source.reject(2, fmt::format("unknown element type 0x{:02x}", magic[2]));
  }

  IdxArray array{.shape = read_shape(source, magic[3]), .element_bytes = type->bytes};
  const int64_t count = element_count(array.shape);
  std::vector<uint8_t> bytes =
      source.take(count * type->bytes, "data that shape " + to_string(array.shape) + " needs");
  // Reading on to the end also makes zlib verify its checksum.
  if (!source.take_up_to(1).empty()) {
    source.reject(array.offset_of(count),
                  "more data follows than shape " + to_string(array.shape) + " needs");
  }
  if (type->code == unsigned_byte) {
    array.values = std::move(bytes);
    return array;
  }
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = type->decode(&bytes[i * type->bytes]);
    if (!std::isfinite(values[i])) source.reject(array.offset_of(i), "a value is not finite");
  }
  array.values = std::move(values);
  return array;
}

}  // namespace lockstep
