#include "harness/tensors/byte_source.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "engine/base/error.hpp"

namespace lockstep {
namespace {

/// It reads rather than maps, so that memory stays flat and a shrinking file is only an error.
class FileSource final : public ByteSource {
 public:
  explicit FileSource(const std::filesystem::path& file)
      : descriptor_(open(file.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) fail("cannot read it: {}", std::strerror(errno));
  }
  FileSource(const FileSource&) = delete;
  FileSource& operator=(const FileSource&) = delete;
  ~FileSource() override { close(descriptor_); }

  void read(int64_t offset, std::span<std::byte> bytes) override {
    while (!bytes.empty()) {
      const ssize_t got = pread(descriptor_, bytes.data(), bytes.size(), offset);
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) fail("offset {}: cannot read it: {}", offset, std::strerror(errno));
      require(got > 0, "offset {}: it ends too early", offset);
      offset += got;
      bytes = bytes.subspan(got);
    }
  }

 private:
  int descriptor_;
};

class MemorySource final : public ByteSource {
 public:
  explicit MemorySource(std::string bytes) : bytes_(std::move(bytes)) {}

  void read(int64_t offset, std::span<std::byte> bytes) override {
    require(offset + std::ssize(bytes) <= std::ssize(bytes_), "offset {}: it ends too early",
            bytes_.size());
    std::ranges::copy(std::as_bytes(std::span(bytes_)).subspan(offset, bytes.size()),
                      bytes.begin());
  }

 private:
  std::string bytes_;
};

class LaterPart final : public ByteSource {
 public:
  LaterPart(std::unique_ptr<ByteSource> whole, int64_t start)
      : whole_(std::move(whole)), start_(start) {}

  void read(int64_t offset, std::span<std::byte> bytes) override {
    whole_->read(start_ + offset, bytes);
  }

 private:
  std::unique_ptr<ByteSource> whole_;
  int64_t start_;
};

}  // namespace

std::string ByteSource::read_string(int64_t offset, int64_t size) {
  std::string text(size, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

std::unique_ptr<ByteSource> file_source(const std::filesystem::path& file) {
  return std::make_unique<FileSource>(file);
}

std::unique_ptr<ByteSource> memory_source(std::string bytes) {
  return std::make_unique<MemorySource>(std::move(bytes));
}

std::unique_ptr<ByteSource> source_from(std::unique_ptr<ByteSource> whole, int64_t start) {
  return std::make_unique<LaterPart>(std::move(whole), start);
}

}  // namespace lockstep
