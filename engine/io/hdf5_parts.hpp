// What Lockstep's own HDF5 files are made of.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "engine/io/hdf5_library.hpp"

namespace lockstep::hdf5 {

/// It lasts as long as the program.
hid_t file_type(DType dtype);

/// Nothing, unless it is one string.
std::optional<std::string> read_attribute(hid_t object, const char* name);
std::map<std::string, std::string> read_attributes(hid_t object);

/// Of fixed length, which keeps the text in the object's header, under the header's own checksum.
void write_attribute(hid_t object, const std::string& name, const std::string& text);

/// Creation properties without timestamps, which would change the bytes of an unchanged file.
hid_t timeless(hid_t property_class);

/// The bytes of the file that `fill` writes. They are made in memory, since HDF5 recovers poorly
/// from a failed write. If `ordered`, the root keeps the order of its links.
std::string file_image(bool ordered, const std::function<void(hid_t file)>& fill);

}  // namespace lockstep::hdf5
