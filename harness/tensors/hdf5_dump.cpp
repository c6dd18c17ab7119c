// HDF5 files as others write them. Unlike engine/io/hdf5, it reads a dataset in pieces.

#include <hdf5.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "harness/tensors/crash_guard.hpp"
#include "harness/tensors/formats.hpp"
#include "harness/tensors/hdf5_library.hpp"
#include "harness/tensors/window.hpp"

namespace lockstep::formats {
namespace {

using namespace hdf5;

struct Elements {
  StoredType type;
  Id in_memory;
  bool complex = false;
};

/// HDF5 converts whatever it is given to the type in memory, so the byte order needs no care here.
Elements real_elements(const Id& stored) {
  size_t sign = 0;
  size_t exponent_at = 0;
  size_t exponent_bits = 0;
  size_t fraction_at = 0;
  size_t fraction_bits = 0;
  checked(H5Tget_fields(stored, &sign, &exponent_at, &exponent_bits, &fraction_at, &fraction_bits));
  const size_t size = H5Tget_size(stored);
  require(
      std::max({sign + 1, exponent_at + exponent_bits, fraction_at + fraction_bits}) <= 8 * size,
      "its type is damaged");
  if (size == 2 && (fraction_bits == 10 || fraction_bits == 7) && fraction_at == 0) {
    const Id half(H5Tcopy(stored));
    checked(H5Tset_order(half, H5Tget_order(H5T_NATIVE_FLOAT)));
    return {fraction_bits == 10 ? StoredType::f16 : StoredType::bf16, half};
  }
  if (size <= 4) return {StoredType::f32, Id(H5Tcopy(H5T_NATIVE_FLOAT))};
  if (size <= 8) return {StoredType::f64, Id(H5Tcopy(H5T_NATIVE_DOUBLE))};
  return {StoredType::long_double, Id(H5Tcopy(H5T_NATIVE_LDOUBLE))};
}

/// h5py saves a complex number as a record of two floats, "r" and "i".
std::optional<Elements> complex_elements(const Id& stored) {
  if (H5Tget_nmembers(stored) != 2 || H5Tget_member_index(stored, "r") != 0 ||
      H5Tget_member_index(stored, "i") != 1 || H5Tget_member_class(stored, 0) != H5T_FLOAT) {
    return {};
  }
  const Elements part = real_elements(Id(H5Tget_member_type(stored, 0)));
  const auto bytes = size_t(info(part.type).bytes);
  const Id pair(H5Tcreate(H5T_COMPOUND, 2 * bytes));
  checked(H5Tinsert(pair, "r", 0, part.in_memory));
  checked(H5Tinsert(pair, "i", bytes, part.in_memory));
  return Elements{part.type, pair, true};
}

std::optional<Elements> elements_of(const Id& stored) {
  const H5T_class_t kind = H5Tget_class(stored);
  const size_t size = H5Tget_size(stored);
  if (kind == H5T_COMPOUND) return complex_elements(stored);
  if (kind == H5T_OPAQUE && size == 2) return Elements{StoredType::bf16, stored};  // as in .npy
  if (kind != H5T_FLOAT && kind != H5T_INTEGER && kind != H5T_ENUM && kind != H5T_BITFIELD) {
    return {};
  }
  require(size <= 16 && H5Tget_precision(stored) + checked(H5Tget_offset(stored)) <= 8 * size,
          "its type is damaged");
  if (kind == H5T_FLOAT) return real_elements(stored);
  // h5py saves a bool as an enumeration, and PyTables as a bit field.
  const Id native(H5Tget_native_type(stored, H5T_DIR_ASCEND));
  const auto type = integer_type(int64_t(H5Tget_size(native)),
                                 kind != H5T_BITFIELD && H5Tget_sign(stored) != H5T_SGN_NONE);
  if (!type) fail("its integers of {} bytes are not a type that Lockstep reads", size);
  return Elements{*type, native};
}

/// The shape of a dataset's chunks, if it has any. The library unpacks a whole chunk at a time.
Shape checked_chunks(const Id& dataset, size_t rank) {
  const Id creation(H5Dget_create_plist(dataset));
  if (H5Pget_layout(creation) != H5D_CHUNKED) return {};
  std::vector<hsize_t> sizes(H5S_MAX_RANK);
  sizes.resize(checked(H5Pget_chunk(creation, H5S_MAX_RANK, sizes.data())));
  const Shape chunk(sizes.begin(), sizes.end());
  require(chunk.size() == rank && element_count(chunk) > 0, "its chunks are damaged");
  const double bytes = double(element_count(chunk)) * double(H5Tget_size(Id(H5Dget_type(dataset))));
  require(bytes <= max_hdf5_chunk, "its chunks have {:.0f} bytes, and the limit is {}", bytes,
          max_hdf5_chunk);
  std::set<H5Z_filter_t> filters;
  for (int i = 0; i < checked(H5Pget_nfilters(creation)); ++i) {
    const H5Z_filter_t filter =
        checked(H5Pget_filter2(creation, i, nullptr, nullptr, nullptr, 0, nullptr, nullptr));
    require(filters.insert(filter).second, "it is compressed twice over");
    require(H5Zfilter_avail(filter) > 0,
            "it needs HDF5 filter {}; set HDF5_PLUGIN_PATH, or save it with gzip", filter);
  }
  return chunk;
}

/// The library reads the fill value in place of a virtual dataset's source that is gone.
void require_sources(const Id& dataset, const std::filesystem::path& file) {
  const Id creation(H5Dget_create_plist(dataset));
  if (H5Pget_layout(creation) != H5D_VIRTUAL || std::getenv("HDF5_VDS_PREFIX")) return;
  size_t count = 0;
  checked(H5Pget_virtual_count(creation, &count));
  for (size_t i = 0; i < count; ++i) {
    std::string name(checked(H5Pget_virtual_filename(creation, i, nullptr, 0)), '\0');
    checked(H5Pget_virtual_filename(creation, i, name.data(), name.size() + 1));
    const std::filesystem::path source = name;
    const auto is_there = [&](const std::filesystem::path& path) {
      return exists(path) || exists(file.parent_path() / path);
    };
    const bool is_pattern = name.find('%') != std::string::npos;
    require(is_pattern || is_there(source) || is_there(source.filename()),
            "its data is in '{}', which is missing", name);
  }
}

class DatasetSource final : public WindowedSource {
 public:
  DatasetSource(std::filesystem::path file, const Id& dataset, const Id& type, const Shape& shape,
                const Shape& chunk)
      : WindowedSource(shape, int64_t(H5Tget_size(type)), chunk.empty() ? 1 << 20 : 1 << 26, chunk),
        file_(std::move(file)),
        dataset_(dataset),
        type_(type) {}

 private:
  void fetch(const Box& box, std::span<std::byte> bytes) override {
    const CrashGuard guard(file_);
    const std::vector<hsize_t> start(box.start.begin(), box.start.end());
    const std::vector<hsize_t> sizes(box.sizes.begin(), box.sizes.end());
    const Id in_file(H5Dget_space(dataset_));
    const Id in_memory(H5Screate_simple(int(sizes.size()), sizes.data(), nullptr));
    if (!sizes.empty()) {
      checked(H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start.data(), nullptr, sizes.data(),
                                  nullptr));
    }
    // The library leaves alone what was never written and has no fill value.
    std::ranges::fill(bytes, std::byte{0});
    checked(H5Dread(dataset_, type_, in_memory, in_file, H5P_DEFAULT, bytes.data()));
  }

  std::filesystem::path file_;
  Id dataset_;
  Id type_;
};

class Walk {
 public:
  Walk(Dump& dump, const std::filesystem::path& file)
      : dump_(dump), path_(file), file_(open_file(file)) {}

  void run() {
    dump_.keeps_order = true;
    visit_group(Id(H5Gopen2(file_, "/", H5P_DEFAULT)), "", 0);
  }

 private:
  void visit_group(const Id& group, const std::string& prefix, int depth) {
    require(depth < max_nesting, "its groups nest more than {} deep", max_nesting);
    H5O_info_t identity;
    checked(H5Oget_info2(group, &identity, H5O_INFO_BASIC));
    if (!visited_.emplace(identity.fileno, identity.addr).second) return;  // links can form a cycle
    const std::vector<Link> links = links_of(group);
    if (links.size() > 1 && !links[0].ordered) dump_.keeps_order = false;
    for (const Link& link : links) {
      const std::string name = prefix + link.name;
      const hid_t opened = H5Oopen(group, link.name.c_str(), H5P_DEFAULT);
      if (opened < 0 && link.type != H5L_TYPE_HARD) {
        skip(dump_, name, "a broken link");
        continue;
      }
      const Id object = at_place(name, [&] { return Id(opened); });
      if (H5Iget_type(object) == H5I_DATASET) at_place(name, [&] { add_dataset(object, name); });
      if (H5Iget_type(object) != H5I_GROUP) continue;
      if (link.type == H5L_TYPE_SOFT) {
        skip(dump_, name, "a link to a group, which is read under its own name");
      } else {
        visit_group(object, name + "/", depth + 1);
      }
    }
  }

  void add_dataset(const Id& dataset, const std::string& name) {
    const Id space(H5Dget_space(dataset));
    const Id stored(H5Dget_type(dataset));
    const std::optional<Elements> elements = elements_of(stored);
    if (!elements) {
      return skip(dump_, name, H5Tget_class(stored) == H5T_STRING ? "text" : "not plain numbers");
    }
    if (H5Sget_simple_extent_type(space) == H5S_NULL) return skip(dump_, name, "without a shape");
    std::vector<hsize_t> sizes(checked(H5Sget_simple_extent_ndims(space)));
    checked(H5Sget_simple_extent_dims(space, sizes.data(), nullptr));
    const Shape shape(sizes.begin(), sizes.end());
    DumpTensor tensor{
        .name = name, .type = elements->type, .shape = shape, .complex = elements->complex};
    if (tensor.complex) tensor.shape.push_back(2);
    require_sources(dataset, path_);
    // Data that was never written takes no room, so a tiny file can claim any amount.
    require_plausible(unpacked_ += double(tensor.bytes()), path_);
    tensor.open = [path = path_, file = file_, name, type = elements->in_memory, shape,
                   chunk = checked_chunks(dataset, shape.size())] {
      const Id reopened(H5Dopen2(file, name.c_str(), H5P_DEFAULT));
      return std::make_unique<DatasetSource>(path, reopened, type, shape, chunk);
    };
    add(dump_, std::move(tensor));
  }

  Dump& dump_;
  std::filesystem::path path_;
  Id file_;
  std::set<std::pair<uint64_t, haddr_t>> visited_;
  double unpacked_ = 0;
};

}  // namespace

void add_hdf5(Dump& dump, const std::filesystem::path& file) {
  const CrashGuard guard(file);
  Walk(dump, file).run();
}

}  // namespace lockstep::formats
