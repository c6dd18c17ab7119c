#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace lockstep {

namespace fs = std::filesystem;

/// An open descriptor, which child processes do not inherit. Failures throw InputError.
class File {
 public:
  /// `flags` are those of open(2).
  File(const fs::path& path, int flags);
  /// Takes over what a system call returned. `name` stands for it in messages.
  File(int descriptor, std::string name);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  /// An empty file, to write and to read back.
  static File create(const fs::path& path);
  static File in_memory();

  int descriptor() const { return descriptor_; }
  /// The contents, or as many of their last bytes.
  std::string read(size_t most = std::string::npos) const;
  void write(std::string_view text) const;
  void truncate(size_t size) const;
  /// Returns once what was written would survive a power cut.
  void sync() const;
  /// False if another process holds the lock. It lasts until the file is closed.
  bool try_lock() const;

 private:
  void check(bool succeeded) const;

  std::string name_;
  int descriptor_;
};

using Descriptor = std::unique_ptr<File>;

/// Two connected sockets.
std::pair<Descriptor, Descriptor> socket_pair();
/// The end to read, and the end to write.
std::pair<Descriptor, Descriptor> open_pipe();

}  // namespace lockstep
