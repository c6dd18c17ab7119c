#include "engine/base/file.hpp"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "engine/base/error.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

struct Close {
  void operator()(std::FILE* stream) const { std::fclose(stream); }
};
using Stream = std::unique_ptr<std::FILE, Close>;

bool write_all(const Stream& stream, std::string_view contents) {
  return stream &&
         std::fwrite(contents.data(), 1, contents.size(), stream.get()) == contents.size() &&
         std::fflush(stream.get()) == 0;
}

}  // namespace

std::string read_file(const fs::path& file) {
  const Stream stream(std::fopen(file.c_str(), "rb"));
  std::string contents;
  std::error_code no_size;  // as of a pipe
  if (const auto size = fs::file_size(file, no_size); !no_size) contents.reserve(size);
  std::array<char, 1 << 16> block{};
  while (stream && !std::feof(stream.get()) && !std::ferror(stream.get())) {
    contents.append(block.data(), std::fread(block.data(), 1, block.size(), stream.get()));
  }
  if (!stream || std::ferror(stream.get())) {
    fail("{}: cannot read it: {}", file.string(), std::strerror(errno));
  }
  return contents;
}

bool is_stream(const fs::path& file) {
  std::error_code ignored;
  return fs::is_other(file, ignored) || file.parent_path() == "/dev" ||
         file.parent_path() == "/dev/fd";
}

bool same_file(const fs::path& a, const fs::path& b) {
  return !a.empty() && !b.empty() && !is_stream(a) && !is_stream(b) &&
         fs::weakly_canonical(fs::absolute(a)) == fs::weakly_canonical(fs::absolute(b));
}

void write_file(const fs::path& file, std::string_view contents) {
  std::error_code ignored;  // the write itself reports a folder that could not be made
  if (is_stream(file)) {
    if (write_all(Stream(std::fopen(file.c_str(), "ab")), contents)) return;
    fail("{}: cannot write it: {}", file.string(), std::strerror(errno));
  }
  const fs::path target = fs::exists(file, ignored) ? fs::canonical(file) : file;
  fs::create_directories(target.parent_path(), ignored);
  const fs::path draft = fmt::format("{}.{}.tmp", target.string(), getpid());
  const Stream stream(std::fopen(draft.c_str(), "wb"));
  if (fs::exists(target, ignored)) {
    fs::permissions(draft, fs::status(target).permissions(), ignored);
  }
  if (write_all(stream, contents) && fsync(fileno(stream.get())) == 0 &&
      std::rename(draft.c_str(), target.c_str()) == 0) {
    return;
  }
  const int cause = errno;
  fs::remove(draft, ignored);
  fail("{}: cannot write it: {}", file.string(), std::strerror(cause));
}

void require_writable(const fs::path& file) {
  if (is_stream(file)) return;
  require(file.has_filename() && !fs::is_directory(file), "{}: cannot write it: it is a folder",
          file.string());
  fs::path folder = fs::absolute(file).parent_path();
  while (!fs::exists(folder)) folder = folder.parent_path();
  if (access((folder / ".").c_str(), W_OK) != 0) {
    fail("{}: cannot write it: {}", file.string(), std::strerror(errno));
  }
}

}  // namespace lockstep
