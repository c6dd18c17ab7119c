#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "engine/base/output.hpp"
#include "engine/core/tensor.hpp"

namespace lockstep {

/// An HDF5 group and everything below it, in memory.
struct Group {
  std::map<std::string, std::string> attributes;  ///< Only those that hold one string.
  std::map<std::string, Tensor> tensors;
  std::map<std::string, Group> groups;
  /// If not empty, the order in which to write the tensors. A file's root keeps it.
  std::vector<std::string> order;

  /// Empty if there is none.
  std::string attribute(const std::string& name) const;
  /// Throws InputError unless the subgroup has this tensor, with this shape.
  const Tensor& tensor_in(const std::string& group, const std::string& name,
                          const Shape& shape) const;
  std::vector<std::string> tensor_names() const;

  /// Sets a `checksum` attribute over every name, attribute and value, so a lost one shows as well.
  void seal();
  bool intact() const;
};

/// One of our kinds of HDF5 file, which its root names in `format` and `version`.
struct Format {
  const char* kind;
  const char* version;

  Group empty_root() const;
  /// Throws ForeignFile, naming the file, unless the root is of this kind and version.
  void require_of(const Group& root, const std::filesystem::path& file) const;
};

}  // namespace lockstep
