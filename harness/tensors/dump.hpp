// A dump: named tensors in a file or a folder, in any of the formats that docs/dump-formats.md
// lists.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/core/element_type.hpp"
#include "engine/core/tensor.hpp"
#include "harness/tensors/byte_source.hpp"

namespace lockstep {

using OpenBytes = std::function<std::unique_ptr<ByteSource>()>;

/// How coarsely a type rounds. A group of neighbours shares one step between its levels.
struct Quantisation {
  std::string_view name;  ///< Such as "Q4_K".
  int block = 1;          ///< The elements that are stored together.
  int group = 1;
  double steps = 0;        ///< From zero to a group's largest magnitude, where they are widest.
  double scale_steps = 0;  ///< The same for the groups' scales in a block. 0 if they are floats.
  double underflow = 0;    ///< What the smallest scale in f16 is worth at the highest level.
  bool may_clip = true;    ///< Quantisers search for its scales, and may give up an element.
  bool ends_short = true;  ///< Its levels stop a step short of the largest magnitude on one side.
};

struct Sketch;

/// A tensor whose header has been checked, and whose values are still in the file.
struct DumpTensor {
  /// Without a leading "/" or the file's ending. A file that holds one tensor lends it its name.
  std::string name;
  std::string inner_name;  ///< The name inside an ONNX file, if it has one.
  std::string file;        ///< For messages.
  std::string origin;      ///< Where it is stored: the same by any path or link.
  ElementType type = ElementType::f32;
  Shape shape;  ///< That of a complex tensor ends in 2, for its two parts.
  bool complex = false;
  bool swapped = false;  ///< Its byte order is not this machine's.
  bool column_major = false;
  bool attribute = false;                   ///< Of HDF5, named "OWNER/@NAME", or a Python number.
  OpenBytes open;                           ///< Its stored elements, from offset 0.
  const Quantisation* quantised = nullptr;  ///< If so, `open` gives its values as f32.
  bool has_imatrix = false;                 ///< Its quantiser was told which columns matter most.
  std::shared_ptr<const Sketch> sketch;     ///< If so, a golden keeps that in place of its values.

  std::string_view type_name() const { return quantised ? quantised->name : info(type).name; }
  int64_t count() const { return element_count(shape); }
  int64_t bytes() const { return count() * int64_t(info(type).bytes); }
  /// All of it, row-major. Its dtype is the stored one if there is such a DType, i32 for integers
  /// and bools (whose values are kept even if i32 cannot hold them), and else f32 or f64.
  Tensor read() const;
};

/// Something beside the tensors that cannot be read as one.
struct SkippedEntry {
  std::string name;
  std::string reason;
  bool may_hold_results = true;
  OpenBytes open;  ///< Null unless it is a run of `size` bytes.
  int64_t size = 0;
  std::string origin;
  bool counts_alone = true;  ///< If not, only a difference from its twin suggests a result.
  std::string shard;         ///< The file that holds it, if that may be one of several shards.
  std::string raw_file;      ///< Its path, if it is a file of elements with no header.
};

struct Dump {
  std::string path;
  /// In the order of saving if `keeps_order`, and else in the natural order of the names.
  std::vector<DumpTensor> tensors;
  bool keeps_order = false;
  bool nameless = false;  ///< It is one tensor, with no name but its file's.
  std::vector<DumpTensor> attributes;
  std::vector<SkippedEntry> skipped;
};

/// Recognises the format by content. Throws InputError, naming the file, the place and the cause,
/// if it is damaged, is a pickle or holds no tensor.
Dump open_dump(const std::filesystem::path& path);
/// The same, but raw files may be all that it holds. The caller makes tensors of those that it can,
/// and then calls `require_tensors`.
Dump open_dump_or_raw(const std::filesystem::path& path);
void require_tensors(const Dump& dump);

/// NaN or +inf may pad a tensor. What is left of one that broke down is a few values, or a mask's
/// zeros, so `numbers` counts those that are finite and not zero. -inf is how masks are written.
inline bool is_mostly_lost(int64_t nan_or_plus_infinity, int64_t numbers) {
  return nan_or_plus_infinity > 9 * numbers;
}

/// Runs of digits compare as numbers, so "layer2" comes before "layer10".
bool naturally_before(std::string_view a, std::string_view b);
/// Whether the first difference of two names is in a number, which then gives their order.
bool differ_in_number(std::string_view a, std::string_view b);

}  // namespace lockstep
