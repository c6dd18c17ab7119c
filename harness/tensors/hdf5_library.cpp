#include "harness/tensors/hdf5_library.hpp"

#include <algorithm>
#include <utility>

#include "harness/tensors/formats.hpp"

namespace lockstep::formats::hdf5 {
namespace {

/// h5py gives the filter the chunk's unpacked size as its third value.
size_t lzf_filter(unsigned flags, size_t value_count, const unsigned* values, size_t packed_size,
                  size_t* buffer_size, void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0 || value_count < 3 || values[2] > max_hdf5_chunk) return 0;
  const size_t room = values[2] + 16;  // a checksum may have been added first
  auto* output = static_cast<uint8_t*>(H5allocate_memory(room, true));
  if (!output) return 0;
  const size_t size = unpack_lzf({static_cast<uint8_t*>(*buffer), packed_size}, {output, room});
  H5free_memory(std::exchange(*buffer, output));
  *buffer_size = room;
  return size;
}

}  // namespace

void throw_error() {
  std::string reason;
  H5Ewalk2(
      H5E_DEFAULT, H5E_WALK_DOWNWARD,
      [](unsigned, const H5E_error2_t* error, void* deepest) {
        if (error->desc) *static_cast<std::string*>(deepest) = error->desc;
        return 0;
      },
      &reason);
  require(reason.find("unable to lock") == std::string::npos,
          "HDF5 cannot lock it; close it in the program that writes it, or set "
          "HDF5_USE_FILE_LOCKING=FALSE");
  require(reason.find("version") == std::string::npos,
          "it is damaged, or newer than {} reads ({}); save it without libver=\"latest\"",
          H5_PACKAGE_STRING, reason);
  fail("HDF5 finds it damaged: {}", reason);
}

Id open_file(const std::filesystem::path& file) {
  H5dont_atexit();
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  constexpr H5Z_class2_t lzf{H5Z_CLASS_T_VERS, 32000, 0, 1, "lzf", nullptr, nullptr, lzf_filter};
  checked(H5Zregister(&lzf));
  return Id(H5Fopen(file.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT));
}

std::vector<Link> links_of(const Id& group) {
  std::vector<Link> links;
  const auto collect = [](hid_t, const char* name, const H5L_info_t* link, void* list) -> herr_t {
    auto& found = *static_cast<std::vector<Link>*>(list);
    found.push_back({name, link->type, link->corder_valid, link->corder});
    return found.size() > max_entries;
  };
  // They are sorted here, since HDF5 1.10 crashes when it sorts those of a damaged file.
  const herr_t stopped =
      checked(H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, collect, &links));
  require(stopped == 0, "it has more than {} entries", max_entries);
  std::ranges::stable_sort(links, {},
                           [](const Link& link) { return link.ordered ? link.order : 0; });
  return links;
}

}  // namespace lockstep::formats::hdf5
