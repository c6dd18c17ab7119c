#include "engine/io/hdf5_library.hpp"

#include <algorithm>

#include "engine/base/output.hpp"

namespace lockstep::hdf5 {
namespace {

// To list names in order, HDF5 1.10 builds a table, and crashes freeing it if the file is damaged.
constexpr H5_iter_order_t any_order = H5_ITER_NATIVE;

}  // namespace

void throw_error() {
  struct Stack {
    std::string deepest = "HDF5 gives no reason";
    bool locked = false;
  } stack;
  const auto note = [](unsigned, const H5E_error2_t* error, void* target) -> herr_t {
    Stack& seen = *static_cast<Stack*>(target);
    if (error->desc) seen.deepest = error->desc;
    seen.locked = seen.locked || error->min_num == H5E_CANTLOCKFILE_g;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_DOWNWARD, note, &stack);
  if (stack.locked) {
    throw ForeignFile(
        "HDF5 cannot lock it; close it in the program that writes it, or set "
        "HDF5_USE_FILE_LOCKING=FALSE");
  }
  // The library has no code of its own for a structure that is newer than it knows.
  require(stack.deepest.find("version") == std::string::npos,
          "damaged, or newer than {} reads ({}); save it without libver=\"latest\"",
          H5_PACKAGE_STRING, stack.deepest);
  fail("damaged or not HDF5: {}", stack.deepest);
}

void silence() {
  // After a damaged file the library's exit handler prints pages of noise, and we leave it no work.
  H5dont_atexit();
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Id open_file(const std::filesystem::path& file) {
  silence();
  return Id(H5Fopen(file.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT));
}

std::vector<Link> links_of(hid_t group, size_t most) {
  struct List {
    size_t most;
    std::vector<Link> links;
  } list{most};
  const auto collect = [](hid_t, const char* name, const H5L_info_t* link, void* target) -> herr_t {
    List& found = *static_cast<List*>(target);
    found.links.push_back({name, link->type, link->corder_valid, link->corder});
    return found.links.size() > found.most;
  };
  const herr_t stopped =
      checked(H5Literate(group, H5_INDEX_NAME, any_order, nullptr, collect, &list));
  require(stopped == 0, "a group has more than {} entries", most);
  std::ranges::stable_sort(list.links, {},
                           [](const Link& link) { return link.ordered ? link.order : 0; });
  return std::move(list.links);
}

std::vector<std::string> attribute_names(hid_t object) {
  std::vector<std::string> names;
  const auto collect = [](hid_t, const char* name, const H5A_info_t*, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  checked(H5Aiterate2(object, H5_INDEX_NAME, any_order, nullptr, collect, &names));
  return names;
}

Shape shape_of(hid_t space) {
  std::vector<hsize_t> sizes(checked(H5Sget_simple_extent_ndims(space)));
  checked(H5Sget_simple_extent_dims(space, sizes.data(), nullptr));
  return {sizes.begin(), sizes.end()};
}

}  // namespace lockstep::hdf5
