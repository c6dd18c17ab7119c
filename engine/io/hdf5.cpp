#include "engine/io/hdf5.hpp"

#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <optional>
#include <span>

#include "engine/base/error.hpp"
#include "engine/io/hdf5_library.hpp"

namespace lockstep {
namespace {

using hdf5::checked;
using hdf5::Id;

constexpr int max_depth = 16;  // links can form a cycle

std::string checksum(std::span<const std::byte> bytes) {
  return fmt::format("{:08x}",
                     crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

/// HDF5 1.10 has no names for f16 and bf16, but can describe them, and h5py reads the result.
hid_t describe_type(DType dtype) {
  if (!is_real(dtype)) return H5Tcopy(H5T_NATIVE_INT32);
  const hid_t type = checked(H5Tcopy(dtype == DType::f64 ? H5T_NATIVE_DOUBLE : H5T_NATIVE_FLOAT));
  if (info(dtype).bytes > 2) return type;
  const auto fraction = size_t(info(dtype).precision - 1);
  checked(H5Tset_fields(type, 15, fraction, 15 - fraction, 0, fraction));
  checked(H5Tset_size(type, 2));
  checked(H5Tset_ebias(type, size_t(1 - info(dtype).min_exponent)));
  return type;
}

/// It lasts as long as the program.
hid_t file_type(DType dtype) {
  static std::map<DType, hid_t> types;
  if (!types.contains(dtype)) types.emplace(dtype, describe_type(dtype));
  return types.at(dtype);
}

/// Ours if the layout is, in either byte order. Otherwise f64, which holds any other.
DType real_type_of(hid_t stored) {
  if (H5Tget_size(stored) >= sizeof(double)) return DType::f64;
  const Id native(H5Tcopy(stored));
  checked(H5Tset_order(native, H5Tget_order(H5T_NATIVE_FLOAT)));
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    if (checked(H5Tequal(native, file_type(dtype))) > 0) return dtype;
  }
  return DType::f64;
}

std::string read_string(hid_t attribute, hid_t type) {
  if (checked(H5Tis_variable_str(type)) > 0) {
    char* text = nullptr;
    checked(H5Aread(attribute, type, static_cast<void*>(&text)));
    std::string copy = text ? text : "";
    H5free_memory(text);
    return copy;
  }
  std::string text(H5Tget_size(type), '\0');
  checked(H5Aread(attribute, type, text.data()));
  return text.substr(0, text.find('\0'));
}

/// Nothing, unless it is one string.
std::optional<std::string> read_attribute(hid_t object, const char* name) {
  const Id attribute(H5Aopen(object, name, H5P_DEFAULT));
  const Id type(H5Aget_type(attribute));
  const Id space(H5Aget_space(attribute));
  if (H5Tget_class(type) != H5T_STRING || H5Sget_simple_extent_npoints(space) != 1) {
    return std::nullopt;
  }
  return read_string(attribute, type);
}

std::map<std::string, std::string> read_attributes(hid_t object) {
  std::map<std::string, std::string> attributes;
  for (const std::string& name : hdf5::attribute_names(object)) {
    if (auto text = read_attribute(object, name.c_str())) attributes[name] = std::move(*text);
  }
  return attributes;
}

Tensor read_tensor(hid_t dataset, const std::string& path) {
  const Id stored(H5Dget_type(dataset));
  const H5T_class_t kind = H5Tget_class(stored);
  require(kind == H5T_INTEGER || kind == H5T_FLOAT, "{} does not hold numbers", path);
  const TensorType type{kind == H5T_INTEGER ? DType::i32 : real_type_of(stored),
                        hdf5::shape_of(Id(H5Dget_space(dataset)))};
  require_fits_in_memory(path, type);
  std::vector<std::byte> storage(type.bytes());
  checked(H5Dread(dataset, file_type(type.dtype), H5S_ALL, H5S_ALL, H5P_DEFAULT, storage.data()));
  Tensor tensor = Tensor::decode(type, storage.data());
  if (checked(H5Aexists(dataset, "crc32")) > 0) {
    const std::optional<std::string> crc = read_attribute(dataset, "crc32");
    require(!crc || *crc == checksum(storage), "damaged: {} does not match its checksum", path);
  }
  return tensor;
}

Group read_group(hid_t handle, const std::string& path, int depth) {
  require(depth < max_depth, "groups nest more than {} deep", max_depth);
  Group group{.attributes = read_attributes(handle)};
  for (const hdf5::Link& link : hdf5::links_of(handle)) {
    const std::string& name = link.name;
    const Id child(H5Oopen(handle, name.c_str(), H5P_DEFAULT));
    const std::string child_path = fmt::format("{}/{}", path, name);
    if (H5Iget_type(child) == H5I_GROUP) {
      group.groups[name] = read_group(child, child_path, depth + 1);
    } else if (H5Iget_type(child) == H5I_DATASET) {
      group.tensors[name] = read_tensor(child, child_path);
    }
  }
  return group;
}

/// Of fixed length, which keeps the text in the object's header, under the header's own checksum.
void write_attribute(hid_t object, const std::string& name, const std::string& text) {
  const Id type(H5Tcopy(H5T_C_S1));
  checked(H5Tset_size(type, text.size() + 1));
  checked(H5Tset_cset(type, H5T_CSET_UTF8));
  const Id space(H5Screate(H5S_SCALAR));
  const Id attribute(H5Acreate2(object, name.c_str(), type, space, H5P_DEFAULT, H5P_DEFAULT));
  checked(H5Awrite(attribute, type, text.c_str()));
}

/// Creation properties without timestamps, which would change the bytes of an unchanged file.
hid_t timeless(hid_t property_class) {
  const hid_t properties = checked(H5Pcreate(property_class));
  checked(H5Pset_obj_track_times(properties, false));
  return properties;
}

void write_group(hid_t handle, const Group& group) {
  for (const auto& [name, text] : group.attributes) write_attribute(handle, name, text);
  for (const std::string& name : group.tensor_names()) {
    const Tensor& tensor = group.tensors.at(name);
    const std::vector<hsize_t> sizes(tensor.shape.begin(), tensor.shape.end());
    const Id space(H5Screate_simple(int(sizes.size()), sizes.data(), nullptr));
    const hid_t type = file_type(tensor.dtype);
    const Id dataset(H5Dcreate2(handle, name.c_str(), type, space, H5P_DEFAULT,
                                Id(timeless(H5P_DATASET_CREATE)), H5P_DEFAULT));
    const std::vector<std::byte> bytes = tensor.encode();
    checked(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()));
    write_attribute(dataset, "crc32", checksum(bytes));
  }
  for (const auto& [name, child] : group.groups) {
    write_group(Id(H5Gcreate2(handle, name.c_str(), H5P_DEFAULT, Id(timeless(H5P_GROUP_CREATE)),
                              H5P_DEFAULT)),
                child);
  }
}

/// Makes HDF5's in-memory driver keep its file in `image`, where it outlives the file's closing.
H5FD_file_image_callbacks_t callbacks_into(std::string& image) {
  return {.image_realloc = [](void*, size_t size, H5FD_file_image_op_t, void* target) -> void* {
            static_cast<std::string*>(target)->resize(size);
            return static_cast<std::string*>(target)->data();
          },
          .image_free = [](void*, H5FD_file_image_op_t, void*) -> herr_t { return 0; },
          .udata_copy = [](void* target) { return target; },
          .udata_free = [](void*) -> herr_t { return 0; },
          .udata = &image};
}

/// The file's bytes. They are made in memory, since HDF5 recovers poorly from a failed write.
/// H5Fget_file_image serves only for the size: in HDF5 1.10 it spoils the superblock's checksum.
std::string file_image(const Group& root) {
  hdf5::silence();
  std::string image;
  size_t size = 0;
  {
    const Id access(H5Pcreate(H5P_FILE_ACCESS));
    checked(H5Pset_fapl_core(access, 1 << 20, false));
    // No space is reserved ahead, so the file has no slack and the loss of even one byte shows.
    checked(H5Pset_meta_block_size(access, 0));
    checked(H5Pset_small_data_block_size(access, 0));
    H5FD_file_image_callbacks_t callbacks = callbacks_into(image);
    checked(H5Pset_file_image_callbacks(access, &callbacks));
    // The 1.8 format is the oldest that has checksums on its metadata.
    checked(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18));
    const Id creation(timeless(H5P_FILE_CREATE));
    if (!root.order.empty()) {
      checked(H5Pset_link_creation_order(creation, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED));
    }
    const Id file(H5Fcreate("lockstep image", H5F_ACC_TRUNC, creation, access));
    write_group(file, root);
    checked(H5Fflush(file, H5F_SCOPE_GLOBAL));
    size = checked(H5Fget_file_image(file, nullptr, 0));
  }
  image.resize(size);
  return image;
}

/// Ours are flat, and no other writer gives every dataset a `crc32`.
bool is_own_dump(const Id& file) {
  const std::vector<hdf5::Link> links = hdf5::links_of(file);
  return !links.empty() && std::ranges::all_of(links, [&](const hdf5::Link& link) {
    const Id child(H5Oopen(file, link.name.c_str(), H5P_DEFAULT));
    return H5Iget_type(child) == H5I_DATASET && checked(H5Aexists(child, "crc32")) > 0;
  });
}

/// Throws InputError, without the file's name, if it is damaged or of a later version.
bool has_format(const std::filesystem::path& path, const std::string& format,
                const std::string& version) {
  const Id file = hdf5::open_file(path);
  const Group root{.attributes = read_attributes(file)};
  if (root.attribute("format") != format) return false;
  if (format.empty()) return is_own_dump(file);
  const std::string found = root.attribute("version");
  if (std::pair(found.size(), found) <= std::pair(version.size(), version)) return true;
  fail<ForeignFile>("the file has format version '{}', and this release writes version {}", found,
                    version);
}

}  // namespace

Group read_hdf5(const std::filesystem::path& file) {
  if (access(file.c_str(), R_OK) != 0) {
    fail("{}: cannot read it: {}", file.string(), std::strerror(errno));
  }
  require(!std::filesystem::is_directory(file), "{}: cannot read it: it is a folder",
          file.string());
  try {
    return read_group(hdf5::open_file(file), "", 0);
  } catch (const InputError& error) {
    fail("{}: {}", file.string(), error.what());
  }
}

FileKind hdf5_kind(const Group& root) {
  const std::string format = root.attribute("format");
  const auto holds = [=, version = root.attribute("version")](const std::filesystem::path& file) {
    if (!file_starts_with(file, "\x89HDF\r\n\x1A\n")) return false;
    try {
      return has_format(file, format, version);
    } catch (const ForeignFile& error) {
      fail<ForeignFile>("{}: not overwritten: {}", file.string(), error.what());
    } catch (const InputError&) {
      return format == "lockstep-golden";  // only a golden can be made again from its case
    }
  };
  if (format.empty()) return {.name = "a dump of `lockstep eval`", .holds = holds};
  return {.name = "a Lockstep " + format.substr(format.find('-') + 1),
          .holds = holds,
          .updated_in_place = true};
}

void write_hdf5(const std::filesystem::path& file, const Group& root) {
  write_output(file, hdf5_kind(root), file_image(root));
}

}  // namespace lockstep
