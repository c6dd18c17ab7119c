#include "harness/diff/golden/sketch.hpp"
#include "harness/tensors/blocks.hpp"

#include <algorithm>
#include <bit>
#include <memory>
#include <utility>

namespace lockstep {
namespace {

constexpr int64_t numbers_in_bucket = 4 + Bucket::draws;

/// SplitMix64's output for this state.
uint64_t scrambled(uint64_t bits) {
  bits += 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

/// Equal for equal numbers: -0 is 0, and all NaNs are one.
uint64_t bits_of_number(double value) {
  return std::isnan(value) ? UINT64_MAX : std::bit_cast<uint64_t>(value + 0.0);
}

constexpr auto sign_table = [] {
  std::array<std::array<double, Bucket::draws>, 1 << Bucket::draws> table{};
  for (size_t bits = 0; bits < table.size(); ++bits) {
    for (size_t k = 0; k < Bucket::draws; ++k) table[bits][k] = (bits >> k & 1) == 0 ? 1 : -1;
  }
  return table;
}();

inline void add_to_bucket(Bucket& bucket, double value, uint64_t chance) {
  bucket.nonzero += 1;
  bucket.sum += value;
  bucket.squares += value * value;
  bucket.largest = std::max(bucket.largest, std::abs(value));
  const auto& signs = sign_table[chance % sign_table.size()];
#pragma omp simd
  for (size_t k = 0; k < Bucket::draws; ++k) bucket.projections[k] += signs[k] * value;
}

/// Follows the elements through a partition's buckets, which they visit in turn.
class BucketCursor {
 public:
  explicit BucketCursor(Partition& partition) : buckets_(partition.buckets) {
    for (int64_t b = 0; b < std::ssize(buckets_); ++b) {
      runs_.push_back((partition.first_slice(b + 1) - partition.first_slice(b)) * partition.stride);
    }
    left_ = runs_[0];
  }

  Bucket& next() {
    if (left_ == 0) {
      at_ = at_ + 1 == runs_.size() ? 0 : at_ + 1;
      left_ = runs_[at_];
    }
    --left_;
    return buckets_[at_];
  }

 private:
  std::span<Bucket> buckets_;
  std::vector<int64_t> runs_;
  size_t at_ = 0;
  int64_t left_ = 0;
};

class Sketcher {
 public:
  explicit Sketcher(const SketchPlan& plan)
      : sketch_{plan, plan.partitions()}, sampled_(plan.sampled()) {
    for (Partition& partition : sketch_.partitions) {
      if (partition.by != Partition::By::chance) cursors_.emplace_back(partition);
    }
  }

  void add(int64_t first, std::span<const double> values) {
    const SketchPlan& plan = sketch_.plan;
    const std::span<Bucket> scattered = sketch_.partitions.back().buckets;
    const double per_unit = 1 / plan.unit;
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const uint64_t chance = scrambled(uint64_t(first + i));
      sketch_.hash += scrambled(chance ^ bits_of_number(values[i]));
      const bool masked = plan.masked && are_both_lowest(-HUGE_VAL, values[i]);
      const bool ordinary = std::abs(values[i]) < plan.filler_from && !masked;
      if (!ordinary) add_other(first + i, values[i], masked);
      if (!ordinary || values[i] == 0) {
        for (BucketCursor& cursor : cursors_) cursor.next();
        continue;
      }
      const double value = values[i] * per_unit;
      for (BucketCursor& cursor : cursors_) add_to_bucket(cursor.next(), value, chance);
      add_to_bucket(scattered[(chance >> 32) * scattered.size() >> 32], value, chance);
      sketch_.fourths += (value * value) * (value * value);
    }
    std::vector<double>& samples = sketch_.samples;
    while (samples.size() < sampled_.size() &&
           sampled_[samples.size()] < first + std::ssize(values)) {
      samples.push_back(values[sampled_[samples.size()] - first]);
    }
  }

  /// What a double lacks of a 64-bit integer or a long double.
  void add_last_bits(const TensorReader& reader, int64_t first, std::span<const double> values) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const auto rest = double(reader.exact(i) - values[i]);
      if (rest == 0 || !std::isfinite(rest)) continue;
      sketch_.hash += scrambled(scrambled(~uint64_t(first + i)) ^ bits_of_number(rest));
    }
  }

  Sketch finish() {
    for (const Bucket& bucket : sketch_.partitions.back().buckets) {
      sketch_.nonzero += bucket.nonzero;
      sketch_.squares += bucket.squares;
    }
    return std::move(sketch_);
  }

 private:
  void add_other(int64_t index, double value, bool masked) {
    const uint64_t chance = scrambled(uint64_t(index));
    const bool filler = std::isfinite(value) && !masked;
    const double kind = filler ? std::copysign(1.0, value) : masked ? -HUGE_VAL : value;
    sketch_.other_hash += scrambled(chance ^ bits_of_number(kind));
    ++sketch_.others;
    sketch_.minus_infinities += int64_t(value == -HUGE_VAL);
    if (filler) add_to_bucket(sketch_.fillers, value / sketch_.plan.filler_unit, chance);
    if (value < HUGE_VAL) return;
    if (sketch_.lost++ == 0) sketch_.first_lost = index;
  }

  Sketch sketch_;
  std::vector<int64_t> sampled_;
  std::vector<BucketCursor> cursors_;
};

/// A power of two near `size`, whose inverse is finite too.
double unit_near(double size) {
  return size > 0 ? power_of_two(std::clamp(exponent_of(size), -1000, 1000)) : 1;
}

/// Fillers are set apart only behind a gap, which no correct run's values will cross.
void plan_units(const DumpTensor& tensor, SketchPlan& plan) {
  PairSums sums;
  each_block_of(tensor, [&](const TensorReader&, int64_t, std::span<const double> values) {
    sums.add(values, values);
  });
  plan.unit = unit_near(sums.total().scale());
  const Fillers fillers = sums.fillers();
  if (!is_float(tensor.type) || (!fillers.any() && sums.minus_infinities() == 0)) return;
  double largest_ordinary = 0;
  double least = HUGE_VAL;
  double most = 0;
  each_block_of(tensor, [&](const TensorReader&, int64_t, std::span<const double> values) {
    for (const double value : values) {
      if (are_both_lowest(value, value)) {
        plan.masked = true;
      } else if (std::isfinite(value) && fillers.contains(value)) {
        least = std::min(least, std::abs(value));
        most = std::max(most, std::abs(value));
      } else if (std::isfinite(value)) {
        largest_ordinary = std::max(largest_ordinary, std::abs(value));
      }
    }
  });
  // With nothing but zeros beside them, they are the values.
  const bool apart = largest_ordinary > 0 && least >= 4 * largest_ordinary;
  plan.unit = unit_near(apart ? largest_ordinary : std::max(most, largest_ordinary));
  plan.filler_unit = unit_near(most);
  if (apart) plan.filler_from = least / 2;
}

class UnknownValues : public ByteSource {
  void read(int64_t /*offset*/, std::span<std::byte> bytes) override {
    std::ranges::fill(bytes, std::byte{0xFF});
  }
};

}  // namespace

std::vector<Partition> SketchPlan::partitions() const {
  constexpr int64_t shortest_row = 32;
  const Shape strides = strides_of(shape);
  std::vector<Partition> all;
  const auto add = [&](Partition::By by, size_t axis, int64_t stride, int64_t slices) {
    all.push_back({by, axis, stride, slices, std::vector<Bucket>(std::min(slices, buckets))});
  };
  size_t row_axis = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] <= 1) continue;
    if (!all.empty() && strides[axis] >= shortest_row) row_axis = axis;
    add(Partition::By::axis, axis, strides[axis], shape[axis]);
  }
  if (row_axis > 0) {
    add(Partition::By::rows, row_axis, strides[row_axis], element_count(shape) / strides[row_axis]);
  }
  add(Partition::By::chance, 0, 1, buckets);
  return all;
}

std::vector<int64_t> SketchPlan::sampled() const {
  const int64_t count = element_count(shape);
  const int64_t wanted = std::min({8 * buckets, most_buckets, count});
  std::vector<int64_t> places;
  for (int64_t k = 0; k < wanted; ++k) {
    const int64_t from = k * count / wanted;
    const auto width = uint64_t((k + 1) * count / wanted - from);
    const int64_t drawn = from + int64_t(scrambled(~uint64_t(k)) % width);
    places.push_back(k == 0 ? 0 : k == wanted - 1 ? count - 1 : drawn);
  }
  return places;
}

int64_t SketchPlan::number_count() const {
  int64_t count = std::ssize(sampled()) + numbers_in_bucket;
  for (const Partition& each : partitions()) count += numbers_in_bucket * std::ssize(each.buckets);
  return count;
}

std::map<int64_t, double> Sketch::samples_by_place() const {
  std::map<int64_t, double> found;
  for (const int64_t place : plan.sampled()) found.emplace(place, samples[found.size()]);
  return found;
}

std::vector<double> Sketch::numbers() const {
  std::vector<double> all;
  const auto add = [&](const Bucket& bucket) {
    all.insert(all.end(), {bucket.nonzero, bucket.sum, std::sqrt(bucket.squares), bucket.largest});
    all.insert(all.end(), bucket.projections.begin(), bucket.projections.end());
  };
  for (const Partition& partition : partitions) std::ranges::for_each(partition.buckets, add);
  add(fillers);
  all.insert(all.end(), samples.begin(), samples.end());
  return all;
}

void Sketch::set_numbers(std::span<const double> numbers) {
  const auto take = [&](Bucket& bucket) {
    bucket = {numbers[0], numbers[1], numbers[2] * numbers[2], numbers[3]};
    std::ranges::copy(numbers.subspan(4, Bucket::draws), bucket.projections.begin());
    numbers = numbers.subspan(numbers_in_bucket);
  };
  partitions = plan.partitions();
  for (Partition& partition : partitions) std::ranges::for_each(partition.buckets, take);
  take(fillers);
  samples.assign(numbers.begin(), numbers.end());
}

ElementType sketch_number_type(ElementType of_tensor) {
  return is_float(of_tensor) && info(of_tensor).bytes <= 4 ? ElementType::f32 : ElementType::f64;
}

Sketch sketch_of(const DumpTensor& tensor, int64_t buckets, std::span<const Padding> paddings) {
  SketchPlan plan{tensor.shape, buckets};
  std::optional<DumpTensor> real;
  for (const Padding& padding : paddings) {
    if (real || !padding.certain) continue;
    real = without_padding(tensor, padding);
    if (real) plan.padding = padding;
  }
  plan_units(real.value_or(tensor), plan);
  ValueKinds kinds(tensor.shape, tensor.type, {});
  Sketch sketch = sketch_like(plan, tensor, kinds, unreported);
  sketch.counts = kinds.are_counts();
  sketch.probabilities = kinds.are_probabilities();
  sketch.on_grid_of_half = kinds.are_on_grid_of_half();
  sketch.fits_f32 = kinds.arithmetic() == ElementType::f32;
  if (is_float(tensor.type)) {
    sketch.whole_slices = whole_slices_like(plan, tensor, info(tensor.type).precision);
  }
  return sketch;
}

std::vector<WholeSliceHash> whole_slices_like(const SketchPlan& plan, const DumpTensor& tensor,
                                              int bits) {
  const std::optional<DumpTensor> real =
      plan.padding ? without_padding(tensor, *plan.padding) : std::nullopt;
  return hash_whole_slices(real.value_or(tensor), bits);
}

Sketch sketch_like(const SketchPlan& plan, const DumpTensor& tensor, ValueKinds& kinds,
                   const ReadProgress& progress) {
  const std::optional<DumpTensor> real =
      plan.padding ? without_padding(tensor, *plan.padding) : std::nullopt;
  const bool wide = info(tensor.type).bytes >= 8 && tensor.type != ElementType::f64;
  Sketcher sketcher(plan);
  each_block_of(real.value_or(tensor),
                [&](const TensorReader& reader, int64_t first, std::span<const double> values) {
                  sketcher.add(first, values);
                  if (wide) sketcher.add_last_bits(reader, first, values);
                  kinds.add(values, values);
                  progress(std::ssize(values));
                });
  return sketcher.finish();
}

DumpTensor with_only(Sketch sketch, DumpTensor tensor) {
  // Rounded now as the file will round them, so that a new golden judges as it will when read.
  const bool narrow = sketch_number_type(tensor.type) == ElementType::f32;
  std::vector<double> numbers = sketch.numbers();
  if (narrow) info(DType::f32).round(numbers);
  sketch.set_numbers(numbers);
  sketch.rounding = narrow ? 0x1p-24 : 0x1p-52;
  tensor.sketch = std::make_shared<const Sketch>(std::move(sketch));
  tensor.swapped = tensor.column_major = false;
  tensor.open = [] { return std::make_unique<UnknownValues>(); };
  return tensor;
}

}  // namespace lockstep
