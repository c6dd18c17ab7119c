#include "harness/diff/raw_tensors.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "harness/diff/matching.hpp"
#include "harness/tensors/formats.hpp"
#include "harness/tensors/raw_layout.hpp"

namespace lockstep {
namespace {

/// The values of one flag.
template <class Value>
class RawSettings {
 public:
  RawSettings(const char* flag, const std::vector<std::string>& given,
              Value (*parse)(const std::string&))
      : flag_(flag) {
    for (const std::string& text : given) {
      const size_t at = text.rfind('=');
      require(at != std::string::npos || !general,
              "{} is given twice; say which file each is for, as NAME=VALUE", flag);
      if (at == std::string::npos) {
        general = parse(text);
      } else {
        named_.push_back({text.substr(0, at), parse(text.substr(at + 1))});
      }
    }
  }

  /// By the file's name, with its ending or without.
  std::optional<Value> named(const std::string& file, const std::string& tensor) {
    std::optional<Value> first;
    for (Named& each : named_) {
      if (!fit_pattern(each.pattern, file) && !fit_pattern(each.pattern, tensor)) continue;
      each.used = true;
      if (!first) first = each.value;
    }
    return first;
  }

  void require_used(bool any_raw) const {
    require(any_raw || !general, "{} is given, but neither dump has a raw .bin or .raw file",
            flag_);
    for (const Named& each : named_) {
      require(each.used, "{}: no raw file is named '{}'", flag_, each.pattern);
    }
  }

  std::optional<Value> general;

 private:
  struct Named {
    std::string pattern;
    Value value;
    bool used = false;
  };

  const char* flag_;
  std::vector<Named> named_;
};

/// A raw file, and the tensor that it will be.
struct RawFile {
  Dump* dump;
  SkippedEntry entry;
  DumpTensor tensor;
  const DumpTensor* partner = nullptr;  ///< Null unless it has a type of its own.
  bool left_out = false;
  bool flat = false;  ///< It has a type, but nothing gave its shape.
  bool of_noise = false;
};

std::string types_that_fit(int64_t bytes, const DumpTensor& partner) {
  const std::array<const char*, 4> floats{"f8_e4m3 or f8_e5m2", "f16 or bf16", "f32", "f64"};
  const std::array<const char*, 4> integers{"i8 or u8", "i16 or u16", "i32 or u32", "i64 or u64"};
  for (size_t i = 0; i < floats.size(); ++i) {
    if (bytes != partner.count() << i) continue;
    return fmt::format("; it would fit {}, which --raw-type can give",
                       is_float(partner.type) ? floats[i] : integers[i]);
  }
  return "; give its own with --raw-type and --raw-shape";
}

class RawReader {
 public:
  explicit RawReader(const RawOptions& options)
      : types_("--raw-type", options.types, parse_raw_type),
        shapes_("--raw-shape", options.shapes, parse_raw_shape) {}

  /// Returns false if nothing gives its type.
  bool describe(RawFile& file) {
    DumpTensor& tensor = file.tensor;
    const DumpTensor* partner = file.partner;
    std::optional<ElementType> type = types_.named(file.entry.name, tensor.name);
    std::optional<Shape> shape = shapes_.named(file.entry.name, tensor.name);
    if (file.left_out) return true;
    // Token numbers lie beside the activations that a general type is meant for.
    const bool tokens = partner && !is_float(partner->type) &&
                        partner->bytes() == file.entry.size && !file.dump->nameless &&
                        types_.general && is_float(*types_.general);
    // A noise run may be in the reference's type, where the general one is the port's.
    const bool other_width = file.of_noise && partner && partner->bytes() == file.entry.size &&
                             types_.general &&
                             info(*types_.general).bytes != info(partner->type).bytes;
    if (!type && !tokens && !other_width) type = types_.general;
    if (!shape) shape = shapes_.general;
    if (!type && !partner) return false;
    file.flat = !shape && !partner;
    tensor.type = type ? *type : partner->type;
    tensor.shape = shape.value_or(partner ? partner->shape : Shape{-1});
    if (fit_raw_shape(tensor, file.entry.size)) return true;
    const bool borrowed = partner && !shape;
    fail("it has {} bytes, but {}{}{} needs {}{}", file.entry.size, to_string(tensor.type),
         to_string(tensor.shape),
         borrowed ? fmt::format(", after its partner {},", partner->name) : "", tensor.bytes(),
         borrowed ? types_that_fit(file.entry.size, *partner) : "");
  }

  void require_used(bool any_raw) const {
    types_.require_used(any_raw);
    shapes_.require_used(any_raw);
  }

 private:
  RawSettings<ElementType> types_;
  RawSettings<Shape> shapes_;
};

void list_raw_files(Dump& dump, const std::vector<NameRule>& map, std::vector<RawFile>& files) {
  std::set<std::string> names;
  for (const SkippedEntry& entry : dump.skipped) {
    if (entry.raw_file.empty()) continue;
    if (names.empty()) {
      for (const DumpTensor& tensor : dump.tensors) names.insert(tensor.name);
    }
    const std::string name = entry.name.substr(0, entry.name.size() - 4);
    const auto leaves_out_file = [&](const NameRule& rule) {
      return rule.actual == "-" && fit_pattern(rule.expected, entry.name) &&
             !fit_pattern(rule.expected, name);
    };
    if (std::ranges::any_of(map, leaves_out_file) || !names.insert(name).second) continue;
    dump.nameless = entry.raw_file == dump.path;
    files.push_back({&dump, entry,
                     DumpTensor{.name = name,
                                .file = entry.raw_file,
                                .origin = entry.origin,
                                .type = ElementType::u8,
                                .shape = {entry.size},
                                .swapped = std::endian::native != std::endian::little,
                                .open = entry.open}});
  }
}

/// Matches names as if the files were tensors already. The partners point into `trial`.
void find_raw_partners(std::vector<RawFile>& files, std::array<Dump, 2>& trial,
                       const Dump& expected, const std::vector<NameRule>& map) {
  std::vector<std::pair<Dump*, size_t>> places;
  for (const RawFile& file : files) {
    Dump& side = trial[size_t(file.dump != &expected)];
    places.emplace_back(&side, side.tensors.size());
    side.tensors.push_back(file.tensor);
  }
  std::map<const DumpTensor*, RawFile*> raw;
  for (size_t i = 0; i < files.size(); ++i) {
    raw[&places[i].first->tensors[places[i].second]] = &files[i];
  }
  const Matching matching = match_tensors(trial[0], trial[1], map);
  for (const Matching::Pair& pair : matching.pairs) {
    const bool left = raw.contains(pair.expected);
    const bool right = raw.contains(pair.actual);
    if (left) raw[pair.expected]->left_out = pair.left_out;
    if (left && !right) raw[pair.expected]->partner = pair.actual;
    if (right && !left) raw[pair.actual]->partner = pair.expected;
  }
  for (const DumpTensor* extra : matching.extra) {
    if (raw.contains(extra)) raw[extra]->left_out = matching.leaves_out_partner(extra->name);
  }
}

/// Turns those of the files that can be described into tensors. Returns the paths of the flat ones.
std::set<std::string> adopt_raw_files(std::vector<RawFile>& files, RawReader& reader) {
  std::map<Dump*, std::set<std::string>> read;
  std::set<std::string> flat_files;
  for (RawFile& file : files) {
    // An empty file with no partner has nothing to judge.
    if (file.entry.size == 0 && !file.partner) continue;
    if (!formats::at_place(file.entry.raw_file, [&] { return reader.describe(file); })) continue;
    read[file.dump].insert(file.entry.raw_file);
    if (file.flat) flat_files.insert(file.entry.raw_file);
    file.dump->tensors.push_back(file.tensor);
  }
  for (const auto& [dump, paths] : read) {
    std::erase_if(dump->skipped, [&paths = paths](const SkippedEntry& entry) {
      return paths.contains(entry.raw_file);
    });
    dump->keeps_order = false;
    std::ranges::sort(dump->tensors, naturally_before, &DumpTensor::name);
  }
  return flat_files;
}

/// Each takes after its namesake in the actual dump, or in the expected one if only that fits its
/// size. Returns whether there are any.
bool read_raw_noise(Dump& noise, const Dump& expected, const Dump& actual, RawReader& reader) {
  std::vector<RawFile> files;
  list_raw_files(noise, {}, files);
  if (files.empty()) return false;
  std::vector<RawFile> others = files;
  std::array with_actual{actual, noise};
  std::array with_expected{expected, noise};
  find_raw_partners(files, with_actual, actual, {});
  find_raw_partners(others, with_expected, expected, {});
  for (size_t i = 0; i < files.size(); ++i) {
    RawFile& file = files[i];
    const auto fits = [&](const DumpTensor* tensor) {
      return tensor && tensor->bytes() == file.entry.size;
    };
    if (!file.partner || (!fits(file.partner) && fits(others[i].partner))) {
      file.partner = others[i].partner;
    }
    file.of_noise = true;
  }
  adopt_raw_files(files, reader);
  return true;
}

/// A file whose name has no partner takes the shape of the tensor whose values it has, or else the
/// one shape that the other side's spare tensors of its size have.
void borrow_shapes(Dump& expected, Dump& actual, const std::set<std::string>& flat_files) {
  const auto is_flat = [&](const DumpTensor* tensor) { return flat_files.contains(tensor->file); };
  const GuessOptions guess;
  const Matching matching = match_tensors(expected, actual, {}, &guess);
  std::map<const DumpTensor*, const DumpTensor*> partners;
  std::array<std::map<int64_t, std::set<Shape>>, 2> spare;
  for (const Matching::Pair& pair : matching.pairs) {
    if (pair.actual) {
      partners[pair.expected] = pair.actual;
      partners[pair.actual] = pair.expected;
    } else if (!is_flat(pair.expected)) {
      spare[0][pair.expected->count()].insert(pair.expected->shape);
    }
  }
  for (const DumpTensor* extra : matching.extra) {
    if (!is_flat(extra)) spare[1][extra->count()].insert(extra->shape);
  }
  for (Dump* dump : {&expected, &actual}) {
    for (DumpTensor& tensor : dump->tensors) {
      if (!is_flat(&tensor)) continue;
      const DumpTensor* partner = partners[&tensor];
      const std::set<Shape>& shapes = spare[size_t(dump == &expected)][tensor.count()];
      if (partner && partner->count() == tensor.count()) tensor.shape = partner->shape;
      if (!partner && shapes.size() == 1) tensor.shape = *shapes.begin();
    }
  }
}

}  // namespace

void read_raw_files(Dump& expected, Dump& actual, const std::vector<NameRule>& map,
                    const RawOptions& options, Dump* noise) {
  RawReader reader(options);
  std::vector<RawFile> files;
  for (Dump* dump : {&expected, &actual}) list_raw_files(*dump, map, files);
  if (!files.empty()) {
    std::array trial{expected, actual};
    find_raw_partners(files, trial, expected, map);
    const std::set<std::string> flat_files = adopt_raw_files(files, reader);
    if (!flat_files.empty() && map.empty()) borrow_shapes(expected, actual, flat_files);
  }
  const bool raw_noise = noise && read_raw_noise(*noise, expected, actual, reader);
  reader.require_used(!files.empty() || raw_noise);
  require_tensors(expected);
  require_tensors(actual);
  if (noise) require_tensors(*noise);
}

}  // namespace lockstep
