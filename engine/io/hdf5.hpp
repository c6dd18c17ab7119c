#pragma once

#include <filesystem>

#include "engine/io/group.hpp"

namespace lockstep {

/// Throws InputError, naming the file, if it is unreadable or a dataset differs from its `crc32`.
Group read_hdf5(const std::filesystem::path& file);

/// The files that this root may replace: those of its `format` and `version`. A root that has none
/// is a dump of `eval --dump`, so `hdf5_kind({})` is the kind of those. No tensor is read.
FileKind hdf5_kind(const Group& root);

/// Writes with `write_output`. Each dataset gets a `crc32` attribute, and equal groups give equal
/// bytes.
void write_hdf5(const std::filesystem::path& file, const Group& root);

}  // namespace lockstep
