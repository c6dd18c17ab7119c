#include "engine/base/open_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "engine/base/error.hpp"

namespace lockstep {

File::File(const fs::path& path, int flags)
    : File(open(path.c_str(), flags | O_CLOEXEC, 0666), path) {}

File::File(int descriptor, std::string name) : name_(std::move(name)), descriptor_(descriptor) {
  check(descriptor >= 0);
  if (descriptor > STDERR_FILENO) return;
  // A standard stream was closed, and a file must not take its place.
  descriptor_ = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  close(descriptor);
  check(descriptor_ >= 0);
}

File::~File() { close(descriptor_); }

File File::create(const fs::path& path) { return {path, O_RDWR | O_CREAT | O_TRUNC | O_APPEND}; }

File File::in_memory() { return {memfd_create("output", MFD_CLOEXEC), "a file in memory"}; }

std::string File::read(size_t most) const {
  struct stat status{};
  check(fstat(descriptor_, &status) == 0);
  std::string text(std::min(size_t(status.st_size), most), '\0');
  const off_t start = status.st_size - std::ssize(text);
  for (off_t done = 0; done < std::ssize(text);) {
    const ssize_t count = pread(descriptor_, &text[done], text.size() - done, start + done);
    check(count >= 0);
    if (count == 0) text.resize(done);
    done += count;
  }
  return text;
}

void File::write(std::string_view text) const {
  while (!text.empty()) {
    const ssize_t count = ::write(descriptor_, text.data(), text.size());
    check(count >= 0);
    text.remove_prefix(count);
  }
}

void File::truncate(size_t size) const { check(ftruncate(descriptor_, off_t(size)) == 0); }

void File::sync() const { check(fdatasync(descriptor_) == 0); }

bool File::try_lock() const {
  // Some cluster file systems have no locks, and that is no reason to refuse work.
  return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

void File::check(bool succeeded) const {
  if (!succeeded) fail("{}: {}", name_, std::strerror(errno));
}

std::pair<Descriptor, Descriptor> socket_pair() {
  std::array ends{-1, -1};
  socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
  return {std::make_unique<File>(ends[0], "a socket"), std::make_unique<File>(ends[1], "a socket")};
}

std::pair<Descriptor, Descriptor> open_pipe() {
  std::array ends{-1, -1};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) ends = {-1, -1};
  return {std::make_unique<File>(ends[0], "a pipe"), std::make_unique<File>(ends[1], "a pipe")};
}

}  // namespace lockstep
