#pragma once

#include <filesystem>
#include <string_view>

namespace lockstep {

/// A new private folder, which is removed with its contents. Throws InputError if it cannot be
/// made.
class TemporaryFolder {
 public:
  /// In TMPDIR.
  TemporaryFolder();
  /// Named `prefix` and six random characters.
  explicit TemporaryFolder(const std::filesystem::path& prefix);
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace lockstep
