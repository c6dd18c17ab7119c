#include "harness/diff/golden/golden_file.hpp"

#include <zlib.h>

#include <algorithm>

#include "engine/base/text.hpp"
#include "engine/io/hdf5.hpp"
#include "engine/io/hdf5_parts.hpp"
#include "harness/diff/golden/golden_index.hpp"
#include "harness/tensors/crash_guard.hpp"
#include "harness/tensors/formats.hpp"

namespace lockstep {
namespace {

constexpr Format dump_golden_format{"dump-golden", "1"};
constexpr const char* index_dataset = "lockstep_index";

uint32_t crc_of(std::string_view bytes, uint32_t so_far = 0) {
  return uint32_t(crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

std::string crc_text(uint32_t crc) { return fmt::format("{:08x}", crc); }

/// Bools and 8-bit floats are stored as bytes, and the index names their type.
hid_t golden_type(ElementType type) {
  using enum ElementType;
  if (const std::optional<DType> dtype = as_dtype(type)) return hdf5::file_type(*dtype);
  const std::map<ElementType, hid_t> others{{i8, H5T_NATIVE_INT8},
                                            {i16, H5T_NATIVE_INT16},
                                            {i64, H5T_NATIVE_INT64},
                                            {u16, H5T_NATIVE_UINT16},
                                            {u32, H5T_NATIVE_UINT32},
                                            {u64, H5T_NATIVE_UINT64},
                                            {long_double, H5T_NATIVE_LDOUBLE}};
  const auto found = others.find(type);
  return found == others.end() ? H5T_NATIVE_UINT8 : found->second;
}

/// Row-major, in this machine's byte order.
std::string plain_bytes(const DumpTensor& tensor) {
  std::string bytes = formats::at_place(fmt::format("{}: {}", tensor.file, tensor.name), [&] {
    return tensor.count() == 0 ? "" : in_row_major(tensor).open()->read_string(0, tensor.bytes());
  });
  const size_t width = info(tensor.type).bytes;
  for (size_t at = 0; tensor.swapped && at < bytes.size(); at += width) {
    std::ranges::reverse(std::span(bytes).subspan(at, width));
  }
  return bytes;
}

/// A name may be empty or hold slashes, so datasets go by their place in the index.
class GoldenWriter {
 public:
  explicit GoldenWriter(hid_t file)
      : file_(file),
        group_(H5Gcreate2(file, "entries", H5P_DEFAULT, hdf5::Id(hdf5::timeless(H5P_GROUP_CREATE)),
                          H5P_DEFAULT)) {}

  void write(const DumpGolden& golden) {
    for (const auto* tensors : {&golden.dump.tensors, &golden.dump.attributes}) {
      for (const DumpTensor& tensor : *tensors) {
        const auto noise = golden.noise.find(tensor.name);
        add_tensor(tensor, noise == golden.noise.end() ? nullptr : &noise->second);
      }
    }
    for (const SkippedEntry& entry : golden.dump.skipped) {
      entries_.push_back(golden_entry_json(entry));
      if (!entry.open) continue;
      store(entry.name, ElementType::u8, {entry.size}, entry.open()->read_string(0, entry.size));
    }
    Json index = golden_settings_json(golden);
    index["entries"] = std::move(entries_);
    const std::string text = text_of(index, -1);
    add_dataset(file_, index_dataset, ElementType::u8, {std::ssize(text)}, text);
    Group root = dump_golden_format.empty_root();
    root.attributes["checksum"] = crc_text(crc_of(text));
    for (const auto& [name, value] : root.attributes) hdf5::write_attribute(file_, name, value);
  }

 private:
  void add_tensor(const DumpTensor& tensor, const TensorNoise* noise) {
    entries_.push_back(golden_entry_json(tensor, noise));
    if (!tensor.sketch) return store(tensor.name, tensor.type, tensor.shape, plain_bytes(tensor));
    const ElementType type = sketch_number_type(tensor.type);
    const std::vector<double> numbers = tensor.sketch->numbers();
    std::string bytes(numbers.size() * info(type).bytes, '\0');
    info(type).encode(numbers, bytes.data());
    store("a sketch of " + tensor.name, type, {std::ssize(numbers)}, bytes);
  }

  /// For the last entry. The attribute is for people who open the file.
  void store(const std::string& name, ElementType type, const Shape& shape,
             const std::string& bytes) {
    const std::string place = std::to_string(entries_.size() - 1);
    const hdf5::Id dataset = add_dataset(group_, place.c_str(), type, shape, bytes);
    hdf5::write_attribute(dataset, "name", printable(name.substr(0, 1000), " "));
    entries_.back()["crc32"] = crc_text(crc_of(bytes));
  }

  static hdf5::Id add_dataset(hid_t group, const char* name, ElementType type, const Shape& shape,
                              const std::string& bytes) {
    const std::vector<hsize_t> sizes(shape.begin(), shape.end());
    const hdf5::Id space(H5Screate_simple(int(sizes.size()), sizes.data(), nullptr));
    const hid_t stored = golden_type(type);
    const hdf5::Id dataset(H5Dcreate2(group, name, stored, space, H5P_DEFAULT,
                                      hdf5::Id(hdf5::timeless(H5P_DATASET_CREATE)), H5P_DEFAULT));
    hdf5::checked(H5Dwrite(dataset, stored, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()));
    return dataset;
  }

  hid_t file_;
  hdf5::Id group_;
  Json entries_ = Json::array();
};

/// The reader of any HDF5 dump gives the datasets, and the index says what they are.
class GoldenReader {
 public:
  explicit GoldenReader(const Dump& stored) : path_(stored.path) {
    for (const DumpTensor& dataset : stored.tensors) datasets_[dataset.name] = &dataset;
  }

  DumpGolden read(const std::string& checksum) {
    const DumpTensor& text = verified(index_dataset, checksum, "the index");
    const Json index = Json::parse(text.open()->read_string(0, text.bytes()));
    golden_.dump.path = path_;
    read_golden_settings(index, golden_);
    const Json& entries = index.at("entries");
    for (size_t i = 0; i < entries.size(); ++i) add(entries[i], fmt::format("entries/{}", i));
    require(datasets_.empty(), "{} is not in the index",
            datasets_.empty() ? "" : datasets_.begin()->first);
    // The masks are whole, and are now there to read.
    const std::vector<Padding> paddings = find_paddings(whole_, {});
    for (const auto& [place, entry, numbers] : sketches_) {
      DumpTensor& tensor = golden_.dump.tensors[place];
      Sketch sketch = sketch_in_entry(*entry, tensor.shape, paddings);
      require(numbers->count() == sketch.plan.number_count(), "the sketch of {} has another size",
              tensor.name);
      sketch.set_numbers(numbers->read().values);
      tensor = with_only(std::move(sketch), tensor);
    }
    return std::move(golden_);
  }

 private:
  const DumpTensor& verified(const std::string& name, const std::string& checksum,
                             const std::string& what) {
    constexpr int64_t piece = 1 << 20;
    const auto found = datasets_.extract(name);
    require(bool(found), "{} is gone", what);
    const DumpTensor& dataset = *found.mapped();
    uint32_t crc = 0;
    const std::unique_ptr<ByteSource> source = dataset.bytes() > 0 ? dataset.open() : nullptr;
    for (int64_t at = 0; at < dataset.bytes(); at += piece) {
      crc = crc_of(source->read_string(at, std::min(piece, dataset.bytes() - at)), crc);
    }
    require(crc_text(crc) == checksum, "{} does not match its checksum", what);
    return dataset;
  }

  void add(const Json& entry, const std::string& place) {
    if (entry.contains("skipped")) return add_skipped(entry, place);
    DumpTensor tensor = tensor_in_entry(entry);
    const DumpTensor& dataset = verified(place, entry.at("crc32"), shown_name(tensor));
    tensor.file = path_;
    tensor.origin = dataset.origin;
    tensor.open = dataset.open;
    if (const std::optional<TensorNoise> noise = noise_in_entry(entry)) {
      golden_.noise[tensor.name] = *noise;
    }
    if (entry.contains("sketch") && !tensor.attribute) {
      sketches_.emplace_back(golden_.dump.tensors.size(), &entry, &dataset);
    } else {
      require(dataset.shape == tensor.shape && dataset.bytes() == tensor.bytes(),
              "{} has another type or shape than the index says", shown_name(tensor));
      formats::add(whole_, tensor);
    }
    formats::add(golden_.dump, std::move(tensor));
  }

  void add_skipped(const Json& entry, const std::string& place) {
    SkippedEntry skipped = skipped_in_entry(entry);
    skipped.origin = formats::identity_of(path_) + place;
    if (entry.contains("crc32")) {
      const DumpTensor& dataset = verified(place, entry["crc32"], skipped.name);
      skipped.open = dataset.open;
      skipped.size = dataset.bytes();
    }
    formats::add(golden_.dump, std::move(skipped));
  }

  std::string path_;
  std::map<std::string, const DumpTensor*> datasets_;  ///< Those that no entry has claimed yet.
  DumpGolden golden_;
  Dump whole_;
  std::vector<std::tuple<size_t, const Json*, const DumpTensor*>> sketches_;
};

/// The root's attributes, if it is a golden or what is left of one.
std::optional<Group> root_of_golden(const std::filesystem::path& path) {
  if (!file_starts_with(path, "\x89HDF\r\n\x1A\n")) return {};
  const CrashGuard guard(path);
  try {
    const hdf5::Id file = hdf5::open_file(path);
    Group root{.attributes = hdf5::read_attributes(file)};
    const bool named =
        root.attribute("format") == dump_golden_format.empty_root().attribute("format");
    if (named || H5Lexists(file, index_dataset, H5P_DEFAULT) > 0) return root;
    return {};
  } catch (const InputError&) {
    open_dump(path);  // which gives the reason, unless it is a dump that it can read
    return {};
  }
}

}  // namespace

std::string GoldenRules::as_flags() const {
  std::vector<std::string> flags;
  if (tolerance.precision) {
    flags.push_back(fmt::format("--precision {}", tolerance.precision->name()));
  }
  if (tolerance.rtol) flags.push_back(fmt::format("--rtol {}", *tolerance.rtol));
  if (tolerance.atol) flags.push_back(fmt::format("--atol {}", *tolerance.atol));
  if (tolerance.exact) flags.emplace_back("--exact");
  if (gradients) flags.emplace_back("--gradients");
  if (any_layout) flags.emplace_back("--any-layout");
  for (const std::string& name : left_out) flags.push_back(fmt::format("`{} = -`", name));
  return join(flags, " ");
}

void GoldenRules::add_to(DiffOptions& options) const {
  const ToleranceOverrides& given = options.tolerance;
  if (!given.precision && !given.rtol && !given.atol && !given.exact) options.tolerance = tolerance;
  options.gradients = options.gradients || gradients;
  options.any_layout = options.any_layout || any_layout;
  for (const std::string& name : left_out) options.map.push_back({name, "-", "the golden's map"});
}

void DumpGolden::add_to(DiffOptions& options) const {
  rules.add_to(options);
  options.stored_noise.by_name = noise;
}

int64_t DumpGolden::sketch_count() const {
  return std::ranges::count_if(dump.tensors,
                               [](const DumpTensor& tensor) { return bool(tensor.sketch); });
}

std::optional<DumpGolden> read_dump_golden(const std::filesystem::path& path) {
  std::error_code unreadable;  // the reader of dumps will say so
  if (!std::filesystem::is_regular_file(path, unreadable)) return {};
  require(!file_starts_with(path, "version https://git-lfs"),
          "{}: the file is a Git LFS pointer; fetch it with `git lfs pull`", path.string());
  const std::optional<Group> root = root_of_golden(path);
  if (!root) return {};
  dump_golden_format.require_of(*root, path);
  const Dump stored = open_dump(path);
  const auto damaged = [&](const std::string& reason) {
    return InputError(fmt::format("{}: the golden is damaged: {}; restore it, or accept it again",
                                  path.string(), reason));
  };
  try {
    return GoldenReader(stored).read(root->attribute("checksum"));
  } catch (const InputError& error) {
    throw damaged(error.what());
  } catch (const Json::exception& error) {
    throw damaged(reason_of(error));
  }
}

std::string image_of(const DumpGolden& golden) {
  return hdf5::file_image(false, [&](hid_t file) { GoldenWriter(file).write(golden); });
}

FileKind dump_golden_kind() {
  FileKind kind = hdf5_kind(dump_golden_format.empty_root());
  kind.name = "a golden of `lockstep diff`";
  return kind;
}

}  // namespace lockstep
