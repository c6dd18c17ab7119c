#include "engine/io/hdf5.hpp"

#include <hdf5.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>
#include <optional>
#include <span>

#include "engine/base/error.hpp"
#include "engine/base/file.hpp"

namespace lockstep {
namespace {

constexpr int max_depth = 16;  // links can form a cycle
// To list names in order, HDF5 1.10 builds a table, and crashes freeing it if the file is damaged.
constexpr H5_iter_order_t any_order = H5_ITER_NATIVE;

/// Throws the innermost entry of HDF5's error stack if `status` is a failure.
template <class Status>
Status checked(Status status) {
  if (status >= 0) return status;
  std::string cause = "HDF5 gives no reason";
  const auto innermost = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, innermost, &cause);
  throw InputError(cause);
}

class Handle {
 public:
  explicit Handle(hid_t id) : id_(checked(id)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() { H5Idec_ref(id_); }
  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

void silence_library() {
  // After a damaged file the library's exit handler prints pages of noise, and we leave it no work.
  H5dont_atexit();
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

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
  const Handle native(H5Tcopy(stored));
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
  const Handle attribute(H5Aopen(object, name, H5P_DEFAULT));
  const Handle type(H5Aget_type(attribute));
  const Handle space(H5Aget_space(attribute));
  if (H5Tget_class(type) != H5T_STRING || H5Sget_simple_extent_npoints(space) != 1) {
    return std::nullopt;
  }
  return read_string(attribute, type);
}

std::map<std::string, std::string> read_attributes(hid_t object) {
  std::vector<std::string> names;
  const auto collect = [](hid_t, const char* name, const H5A_info_t*, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  checked(H5Aiterate2(object, H5_INDEX_NAME, any_order, nullptr, collect, &names));
  std::map<std::string, std::string> attributes;
  for (const std::string& name : names) {
    if (auto text = read_attribute(object, name.c_str())) attributes[name] = std::move(*text);
  }
  return attributes;
}

Tensor read_tensor(hid_t dataset, const std::string& path) {
  const Handle space(H5Dget_space(dataset));
  std::vector<hsize_t> sizes(checked(H5Sget_simple_extent_ndims(space)));
  checked(H5Sget_simple_extent_dims(space, sizes.data(), nullptr));
  const Handle stored(H5Dget_type(dataset));
  const H5T_class_t kind = H5Tget_class(stored);
  require(kind == H5T_INTEGER || kind == H5T_FLOAT, "{} does not hold numbers", path);
  const TensorType type{kind == H5T_INTEGER ? DType::i32 : real_type_of(stored),
                        Shape(sizes.begin(), sizes.end())};
  require_fits_in_memory(path, type);
  std::vector<std::byte> storage(type.bytes());
  checked(H5Dread(dataset, file_type(type.dtype), H5S_ALL, H5S_ALL, H5P_DEFAULT, storage.data()));
  Tensor tensor = Tensor::decode(type, storage.data());
  if (checked(H5Aexists(dataset, "crc32")) > 0) {
    const std::optional<std::string> crc = read_attribute(dataset, "crc32");
    require(!crc || *crc == checksum(storage), "{} does not match its checksum", path);
  }
  return tensor;
}

Group read_group(hid_t handle, const std::string& path, int depth) {
  require(depth < max_depth, "groups nest more than {} deep", max_depth);
  std::vector<std::string> names;
  const auto collect = [](hid_t, const char* name, const H5L_info_t*, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  checked(H5Literate(handle, H5_INDEX_NAME, any_order, nullptr, collect, &names));
  Group group{.attributes = read_attributes(handle)};
  for (const std::string& name : names) {
    const Handle child(H5Oopen(handle, name.c_str(), H5P_DEFAULT));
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
  const Handle type(H5Tcopy(H5T_C_S1));
  checked(H5Tset_size(type, text.size() + 1));
  checked(H5Tset_cset(type, H5T_CSET_UTF8));
  const Handle space(H5Screate(H5S_SCALAR));
  const Handle attribute(H5Acreate2(object, name.c_str(), type, space, H5P_DEFAULT, H5P_DEFAULT));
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
    const Handle space(H5Screate_simple(int(sizes.size()), sizes.data(), nullptr));
    const hid_t type = file_type(tensor.dtype);
    const Handle dataset(H5Dcreate2(handle, name.c_str(), type, space, H5P_DEFAULT,
                                    Handle(timeless(H5P_DATASET_CREATE)), H5P_DEFAULT));
    const std::vector<std::byte> bytes = tensor.encode();
    checked(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()));
    write_attribute(dataset, "crc32", checksum(bytes));
  }
  for (const auto& [name, child] : group.groups) {
    write_group(Handle(H5Gcreate2(handle, name.c_str(), H5P_DEFAULT,
                                  Handle(timeless(H5P_GROUP_CREATE)), H5P_DEFAULT)),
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
  std::string image;
  size_t size = 0;
  {
    const Handle access(H5Pcreate(H5P_FILE_ACCESS));
    checked(H5Pset_fapl_core(access, 1 << 20, false));
    // No space is reserved ahead, so the file has no slack and the loss of even one byte shows.
    checked(H5Pset_meta_block_size(access, 0));
    checked(H5Pset_small_data_block_size(access, 0));
    H5FD_file_image_callbacks_t callbacks = callbacks_into(image);
    checked(H5Pset_file_image_callbacks(access, &callbacks));
    // The 1.8 format is the oldest that has checksums on its metadata.
    checked(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18));
    const Handle creation(timeless(H5P_FILE_CREATE));
    if (!root.order.empty()) {
      checked(H5Pset_link_creation_order(creation, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED));
    }
    const Handle file(H5Fcreate("lockstep image", H5F_ACC_TRUNC, creation, access));
    write_group(file, root);
    checked(H5Fflush(file, H5F_SCOPE_GLOBAL));
    size = checked(H5Fget_file_image(file, nullptr, 0));
  }
  image.resize(size);
  return image;
}

}  // namespace

Group read_hdf5(const std::filesystem::path& file) {
  silence_library();
  if (access(file.c_str(), R_OK) != 0) {
    fail("{}: cannot read it: {}", file.string(), std::strerror(errno));
  }
  require(!std::filesystem::is_directory(file), "{}: cannot read it: it is a folder",
          file.string());
  try {
    return read_group(Handle(H5Fopen(file.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT)), "", 0);
  } catch (const InputError& error) {
    fail("{}: damaged or not HDF5: {}", file.string(), error.what());
  }
}

void write_hdf5(const std::filesystem::path& file, const Group& root) {
  silence_library();
  write_file(file, file_image(root));
}

}  // namespace lockstep
