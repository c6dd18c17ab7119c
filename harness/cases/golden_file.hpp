#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "engine/base/error.hpp"
#include "engine/io/hdf5.hpp"

namespace lockstep {

/// The goldens of one case file: an HDF5 group for each case, at the path of its id.
class GoldenFile {
 public:
  explicit GoldenFile(std::filesystem::path file) : file_(std::move(file)) {}
  /// Throws InputError, naming the file, if it is missing, damaged or foreign.
  static GoldenFile read(const std::filesystem::path& file);
  void write() const;

  std::vector<std::string> ids() const;
  /// Null if there is none.
  const Group* find(const std::string& id) const;
  /// Throws InputError, naming the file, unless the case was recorded from this signature.
  const Group& current(const std::string& id, const std::string& signature) const;
  /// Throws InputError, naming the file, if it holds a case that is not among these.
  void require_only(const std::vector<std::string>& known_ids) const;

  void set(const std::string& id, const std::string& signature, Group entry);
  void erase(const std::string& id);

  /// Runs `work` on an entry, and reports any InputError as a fault of this file.
  template <class Work>
  auto blame(const std::string& id, Work work) const {
    try {
      return work();
    } catch (const InputError& error) {
      stale(fmt::format("'{}': {}", id, error.what()));
    }
  }

 private:
  [[noreturn]] void stale(std::string_view cause) const;

  std::filesystem::path file_;
  std::map<std::string, Group> entries_;
};

}  // namespace lockstep
