// A few kilobytes that stand for a large tensor. Every element enters them, and they are linear, so
// the difference of two tensors' sketches is the sketch of their difference. Goldens store them:
// the hashes, signs, partitions and sampled places are part of that format.
#pragma once

#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <vector>

#include "harness/diff/padding.hpp"
#include "harness/diff/scan.hpp"
#include "harness/diff/whole_numbers.hpp"

namespace lockstep {

/// Sums over some of a tensor's elements.
struct Bucket {
  static constexpr size_t draws = 8;

  double nonzero = 0;
  double sum = 0;
  double squares = 0;
  double largest = 0;  ///< In magnitude.
  /// Sums with a random sign for each element. The mean square of each is `squares`.
  std::array<double, draws> projections{};
};

/// One way to put every element into a bucket: by its slice, with neighbouring slices together if
/// there are too many, or else at random.
struct Partition {
  enum class By : uint8_t { axis, rows, chance };

  By by = By::chance;
  size_t axis = 0;     ///< A row is one position on this axis and on all before it.
  int64_t stride = 1;  ///< Element `i` lies in slice `i / stride % slices`.
  int64_t slices = 1;
  std::vector<Bucket> buckets;

  bool is_grouped() const { return slices > std::ssize(buckets); }
  int64_t first_slice(int64_t bucket) const {
    return (bucket * slices + std::ssize(buckets) - 1) / std::ssize(buckets);
  }
  int64_t bucket_of(int64_t index) const {
    return index / stride % slices * std::ssize(buckets) / slices;
  }
};

/// How a sketch is taken. The expected tensor settles it for both sides.
struct SketchPlan {
  static constexpr int64_t fewest_buckets = 16;
  static constexpr int64_t most_buckets = 4096;

  Shape shape;
  int64_t buckets = fewest_buckets;  ///< At most, in each partition.
  double unit = 1;                   ///< Of the sums, so that none overflows.
  /// Values of this size and more, such as a mask's -1e9, would drown the rest in the sums.
  double filler_from = HUGE_VAL;
  double filler_unit = 1;
  bool masked = false;             ///< It holds -inf or a type's lowest number.
  std::optional<Padding> padding;  ///< Those positions count as zeros.

  /// Empty ones. The last is by chance.
  std::vector<Partition> partitions() const;
  /// The flat indices of the exact samples, rising from the first element to the last.
  std::vector<int64_t> sampled() const;
  /// The length of `Sketch::numbers`.
  int64_t number_count() const;
};

struct Sketch {
  SketchPlan plan;
  std::vector<Partition> partitions;  ///< Of the ordinary values: finite, and no fillers.
  std::vector<double> samples;
  Bucket fillers;
  double nonzero = 0;  ///< These three are of all ordinary values.
  double squares = 0;
  double fourths = 0;

  uint64_t hash = 0;        ///< Of every value and its place, whatever type stores it.
  uint64_t other_hash = 0;  ///< Of the places and kinds of the values that are not ordinary.
  int64_t others = 0;
  int64_t lost = 0;  ///< To NaN or +inf.
  int64_t minus_infinities = 0;
  int64_t first_lost = -1;                   ///< It is not stored.
  std::vector<WholeSliceHash> whole_slices;  ///< Only in a golden's.

  // As `ValueKinds` has them.
  bool counts = false;
  bool probabilities = false;
  bool on_grid_of_half = false;
  bool fits_f32 = false;
  double rounding = 0;  ///< The relative error that storing gave the buckets' numbers.

  std::map<int64_t, double> samples_by_place() const;
  /// The buckets and then the samples, as a golden stores them.
  std::vector<double> numbers() const;
  /// The reverse, once `plan` is set.
  void set_numbers(std::span<const double> numbers);
};

/// The type in which a golden stores the numbers of such a tensor's sketch.
ElementType sketch_number_type(ElementType of_tensor);

/// Of a golden's tensor. It uses the first of the `paddings` that is certain and fits.
Sketch sketch_of(const DumpTensor& tensor, int64_t buckets, std::span<const Padding> paddings);

/// Of a tensor to compare with that. Its values are also shown to `kinds`.
Sketch sketch_like(const SketchPlan& plan, const DumpTensor& tensor, ValueKinds& kinds,
                   const ReadProgress& progress);

/// Of a tensor that has the plan's shape, less its padding. `bits` is the precision of its type.
std::vector<WholeSliceHash> whole_slices_like(const SketchPlan& plan, const DumpTensor& tensor,
                                              int bits);

/// The tensor as a golden has it: with the sketch, and with NaN for every float.
DumpTensor with_only(Sketch sketch, DumpTensor tensor);

}  // namespace lockstep
