#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace lockstep {

/// Bytes that can be read in any order, though a compressed source is slow to go back.
class ByteSource {
 public:
  virtual ~ByteSource() = default;
  /// Fills `bytes`, or throws InputError. The caller adds the file's name.
  virtual void read(int64_t offset, std::span<std::byte> bytes) = 0;

  std::string read_string(int64_t offset, int64_t size);
};

std::unique_ptr<ByteSource> file_source(const std::filesystem::path& file);
std::unique_ptr<ByteSource> memory_source(std::string bytes);
/// What follows `start` in another source.
std::unique_ptr<ByteSource> source_from(std::unique_ptr<ByteSource> whole, int64_t start);

}  // namespace lockstep
