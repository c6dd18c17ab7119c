// HDF5 files as others write them. Unlike engine/io/hdf5, it reads a dataset in pieces.

#include <lzf.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <set>
#include <utility>

#include "engine/io/hdf5_library.hpp"
#include "harness/tensors/crash_guard.hpp"
#include "harness/tensors/formats.hpp"
#include "harness/tensors/other_files.hpp"
#include "harness/tensors/window.hpp"

namespace lockstep::formats {
namespace {

using namespace hdf5;

/// h5py gives the filter the chunk's unpacked size as its third value.
size_t lzf_filter(unsigned flags, size_t value_count, const unsigned* values, size_t packed_size,
                  size_t* buffer_size, void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0 || value_count < 3 || values[2] > max_hdf5_chunk) return 0;
  const unsigned room = values[2] + 16;  // a checksum may have been added first
  void* output = packed_size > 0 ? H5allocate_memory(room, true) : nullptr;
  if (!output) return 0;
  const size_t size = lzf_decompress(*buffer, unsigned(packed_size), output, room);
  H5free_memory(std::exchange(*buffer, output));
  *buffer_size = room;
  return size;
}

struct Elements {
  ElementType type;
  Id in_memory;
  bool complex = false;
};

/// HDF5 converts whatever it is given to the type in memory, so the byte order needs no care here.
Elements float_elements(const Id& stored) {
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
    return {fraction_bits == 10 ? ElementType::f16 : ElementType::bf16, half};
  }
  if (size <= 4) return {ElementType::f32, Id(H5Tcopy(H5T_NATIVE_FLOAT))};
  if (size <= 8) return {ElementType::f64, Id(H5Tcopy(H5T_NATIVE_DOUBLE))};
  return {ElementType::long_double, Id(H5Tcopy(H5T_NATIVE_LDOUBLE))};
}

std::string field_name(const Id& record, unsigned index) {
  const std::unique_ptr<char, decltype(&H5free_memory)> name(H5Tget_member_name(record, index),
                                                             H5free_memory);
  if (!name) throw_error();
  return name.get();
}

/// A record of two floats: "r" and "i" from h5py, or "real" and "imag" from MATLAB.
std::optional<Elements> complex_elements(const Id& stored) {
  if (H5Tget_nmembers(stored) != 2 || H5Tget_member_class(stored, 0) != H5T_FLOAT) return {};
  const std::string first = field_name(stored, 0);
  const std::string second = field_name(stored, 1);
  if ((first != "r" || second != "i") && (first != "real" || second != "imag")) return {};
  const Elements part = float_elements(Id(H5Tget_member_type(stored, 0)));
  const size_t bytes = info(part.type).bytes;
  const Id pair(H5Tcreate(H5T_COMPOUND, 2 * bytes));
  checked(H5Tinsert(pair, first.c_str(), 0, part.in_memory));
  checked(H5Tinsert(pair, second.c_str(), bytes, part.in_memory));
  return Elements{part.type, pair, true};
}

std::optional<Elements> elements_of(const Id& stored) {
  const H5T_class_t kind = H5Tget_class(stored);
  const size_t size = H5Tget_size(stored);
  if (kind == H5T_COMPOUND) return complex_elements(stored);
  if (kind == H5T_OPAQUE && size == 2) return Elements{ElementType::bf16, stored};  // as in .npy
  if (kind != H5T_FLOAT && kind != H5T_INTEGER && kind != H5T_ENUM && kind != H5T_BITFIELD) {
    return {};
  }
  require(size <= 16 && H5Tget_precision(stored) + checked(H5Tget_offset(stored)) <= 8 * size,
          "its type is damaged");
  if (kind == H5T_FLOAT) return float_elements(stored);
  // h5py saves a bool as an enumeration, and PyTables as a bit field.
  const Id native(H5Tget_native_type(stored, H5T_DIR_ASCEND));
  const auto type = integer_type(H5Tget_size(native),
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
    require(filters.insert(filter).second, "the dataset is compressed twice over");
    require(H5Zfilter_avail(filter) > 0,
            "the dataset needs HDF5 filter {}; set HDF5_PLUGIN_PATH, or save it with gzip", filter);
  }
  return chunk;
}

/// An external link may have led to another file.
std::string origin_of(const Id& object) {
  std::string file(checked(H5Fget_name(object, nullptr, 0)), '\0');
  checked(H5Fget_name(object, file.data(), file.size() + 1));
  H5O_info_t identity;
  checked(H5Oget_info2(object, &identity, H5O_INFO_BASIC));
  return identity_of(file) + std::to_string(identity.addr);
}

/// That of its source, if it is virtual and all of one other dataset. Every source must be there,
/// since the library reads the fill value in place of one that is gone.
std::string origin_of_data(const Id& dataset, const std::filesystem::path& file) {
  const Id creation(H5Dget_create_plist(dataset));
  size_t count = 0;
  if (H5Pget_layout(creation) == H5D_VIRTUAL && !std::getenv("HDF5_VDS_PREFIX")) {
    checked(H5Pget_virtual_count(creation, &count));
  }
  for (size_t i = 0; i < count; ++i) {
    const auto text_of = [&](const auto& get) {
      std::string text(checked(get(creation, i, nullptr, 0)), '\0');
      checked(get(creation, i, text.data(), text.size() + 1));
      return text;
    };
    const std::filesystem::path name = text_of(H5Pget_virtual_filename);
    if (name.native().find('%') != std::string::npos) continue;  // a pattern
    const std::array places{file.parent_path() / name, name, file.parent_path() / name.filename(),
                            name.filename()};
    const auto* found = std::ranges::find_if(places, [](const auto& path) { return exists(path); });
    require(found != places.end(), "its data is in '{}', which is missing", name.string());
    if (count > 1) continue;
    const Id source(H5Dopen2(open_file(name == "." ? file : *found),
                             text_of(H5Pget_virtual_dsetname).c_str(), H5P_DEFAULT));
    const bool whole = shape_of(Id(H5Dget_space(source))) == shape_of(Id(H5Dget_space(dataset)));
    if (whole) return origin_of(source);
  }
  return origin_of(dataset);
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
      : dump_(dump), path_(file), file_(open_file(file)) {
    constexpr H5Z_class2_t lzf{H5Z_CLASS_T_VERS, 32000, 0, 1, "lzf", nullptr, nullptr, lzf_filter};
    checked(H5Zregister(&lzf));
  }

  void run() {
    dump_.keeps_order = true;
    visit_group(Id(H5Gopen2(file_, "/", H5P_DEFAULT)), "", 0);
  }

 private:
  /// Gives the bytes of a dataset or an attribute, as this type in memory.
  using Opener = std::function<OpenBytes(const Id& type)>;

  void visit_group(const Id& group, const std::string& prefix, int depth) {
    require(depth < max_nesting, "its groups nest more than {} deep", max_nesting);
    H5O_info_t identity;
    checked(H5Oget_info2(group, &identity, H5O_INFO_BASIC));
    if (!visited_.emplace(identity.fileno, identity.addr).second) return;  // links can form a cycle
    add_attributes(group, prefix);
    const std::vector<Link> links = links_of(group, max_entries);
    if (links.size() > 1 && !links[0].ordered) dump_.keeps_order = false;
    for (const Link& link : links) {
      const std::string name = prefix + link.name;
      const hid_t opened = H5Oopen(group, link.name.c_str(), H5P_DEFAULT);
      if (opened < 0 && link.type != H5L_TYPE_HARD) {
        add(dump_, SkippedEntry{name, "a broken link"});
        continue;
      }
      const Id object = at_place(name, [&] { return Id(opened); });
      if (H5Iget_type(object) == H5I_DATASET) at_place(name, [&] { add_dataset(object, name); });
      if (H5Iget_type(object) != H5I_GROUP) continue;
      if (link.type == H5L_TYPE_SOFT) {
        add(dump_, without_numbers(name, "a link to a group, which is read under its own name"));
      } else {
        visit_group(object, name + "/", depth + 1);
      }
    }
  }

  void add_dataset(const Id& dataset, const std::string& name) {
    add_attributes(dataset, name + "/");
    const Id space(H5Dget_space(dataset));
    if (H5Sget_simple_extent_type(space) == H5S_NULL) {
      return add(dump_, without_numbers(name, "without a shape"));
    }
    const Shape shape = shape_of(space);
    add_values({.name = name, .origin = origin_of_data(dataset, path_), .shape = shape},
               Id(H5Dget_type(dataset)), [&](const Id& type) -> OpenBytes {
                 return [=, path = path_, file = file_,
                         chunk = checked_chunks(dataset, shape.size())] {
                   const Id reopened(H5Dopen2(file, name.c_str(), H5P_DEFAULT));
                   return std::make_unique<DatasetSource>(path, reopened, type, shape, chunk);
                 };
               });
  }

  /// Text, such as our own `crc32`, is too common to be worth listing, unless it names a result.
  void add_attributes(const Id& owner, const std::string& prefix) {
    for (const std::string& own_name : attribute_names(owner)) {
      const Id attribute(H5Aopen(owner, own_name.c_str(), H5P_DEFAULT));
      const Id stored(H5Aget_type(attribute));
      const Id space(H5Aget_space(attribute));
      const auto count = size_t(checked(H5Sget_simple_extent_npoints(space)));
      if (count == 0 || (H5Tget_class(stored) == H5T_STRING && !names_a_result(own_name))) continue;
      const std::string name = fmt::format("{}@{}", prefix, own_name);
      if (is_bookkeeping(own_name)) {
        add(dump_, without_numbers(name, "bookkeeping of the file or the run"));
        continue;
      }
      add_values({.name = name,
                  .origin = fmt::format("{}@{}", origin_of(owner), own_name),
                  .shape = shape_of(space),
                  .attribute = true},
                 stored, [&](const Id& type) -> OpenBytes {
                   std::string bytes(count * H5Tget_size(type), '\0');
                   checked(H5Aread(attribute, type, bytes.data()));
                   return [bytes = std::move(bytes)] { return memory_source(bytes); };
                 });
    }
  }

  /// Each field of a record is a tensor of its own.
  void add_values(DumpTensor tensor, const Id& stored, const Opener& opener) {
    if (const std::optional<Elements> elements = elements_of(stored)) {
      tensor.type = elements->type;
      tensor.complex = elements->complex;
      if (tensor.complex) tensor.shape.push_back(2);
      // Data that was never written takes no room, so a tiny file can claim any amount.
      require_plausible(unpacked_ += double(tensor.bytes()), path_);
      tensor.open = opener(elements->in_memory);
      return add(dump_, std::move(tensor));
    }
    const H5T_class_t kind = H5Tget_class(stored);
    if (kind == H5T_STRING) return add_strings(tensor, stored, opener);
    if (kind == H5T_REFERENCE) return add(dump_, without_numbers(tensor.name, "references"));
    if (kind != H5T_COMPOUND) return add(dump_, SkippedEntry{tensor.name, "not plain numbers"});
    for (unsigned i = 0; i < unsigned(checked(H5Tget_nmembers(stored))); ++i) {
      const std::string name = field_name(stored, i);
      DumpTensor field = tensor;
      field.name += "/" + name;
      field.origin += "/" + name;
      add_values(std::move(field), Id(H5Tget_member_type(stored, i)), [&](const Id& type) {
        const Id alone(H5Tcreate(H5T_COMPOUND, H5Tget_size(type)));
        checked(H5Tinsert(alone, name.c_str(), 0, type));
        return opener(alone);
      });
    }
  }

  void add_strings(const DumpTensor& tensor, const Id& stored, const Opener& opener) {
    const auto width = int64_t(H5Tget_size(stored));
    require_plausible(unpacked_ += double(tensor.count()) * double(width), path_);
    const std::string bytes = opener(stored)()->read_string(0, tensor.count() * width);
    const bool pointers = H5Tis_variable_str(stored) > 0;
    std::string text;
    for (int64_t at = 0; at < std::ssize(bytes); at += width) {
      char* own = nullptr;
      if (pointers) std::memcpy(static_cast<void*>(&own), &bytes[at], sizeof own);
      if (!pointers) text.append(&bytes[at], strnlen(&bytes[at], width));
      text.append(own ? own : "").push_back('\0');
      H5free_memory(own);
    }
    add(dump_, strings(tensor.name, std::move(text)));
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
