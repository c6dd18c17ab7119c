#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "engine/core/tensor.hpp"

namespace lockstep {

/// An HDF5 group and everything below it, in memory.
struct Group {
  std::map<std::string, std::string> attributes;  ///< Only those that hold one string.
  std::map<std::string, Tensor> tensors;
  std::map<std::string, Group> groups;
};

/// Throws InputError, naming the file, if it is unreadable or a dataset differs from its `crc32`.
Group read_hdf5(const std::filesystem::path& file);

/// Writes atomically. Each dataset gets a `crc32` attribute, and equal groups give equal bytes.
void write_hdf5(const std::filesystem::path& file, const Group& root);

}  // namespace lockstep
