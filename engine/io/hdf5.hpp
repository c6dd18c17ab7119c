#pragma once

#include <filesystem>

#include "engine/io/group.hpp"

namespace lockstep {

/// Throws InputError, naming the file, if it is unreadable or a dataset differs from its `crc32`.
Group read_hdf5(const std::filesystem::path& file);

/// Writes atomically. Each dataset gets a `crc32` attribute, and equal groups give equal bytes.
void write_hdf5(const std::filesystem::path& file, const Group& root);

}  // namespace lockstep
