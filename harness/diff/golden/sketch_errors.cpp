#include "harness/diff/golden/sketch_errors.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

/// Eight draws overstate a norm by this factor one time in 50, and by twice it one time in 10^12.
constexpr double estimate_margin = 1.5;

/// The dot product of the errors and the expected values follows from the three norms.
Sums sums_in_units(double count, double squares, double fourths, double actual_squares,
                   double error_squares, long double unit) {
  const long double square = unit * unit;
  const double most = std::sqrt(squares * error_squares);
  const double product = std::clamp((actual_squares - squares - error_squares) / 2, -most, most);
  return {count, squares * square, error_squares * square, product * square,
          fourths * square * square};
}

/// The same within one bucket. A large offset is taken out first, since it would drown the rest.
double product_in(const Bucket& expected, const Bucket& actual, const BucketError& error) {
  const double count = std::max(expected.nonzero, actual.nonzero);
  if (count == 0) return 0;
  const double spread = std::max(0.0, expected.squares - expected.sum * expected.sum / count);
  const double growth = actual.squares - actual.sum * actual.sum / count - spread;
  const double errors = std::max(0.0, error.at_least - error.sum * error.sum / count) *
                        estimate_margin * estimate_margin;
  const double most = std::sqrt(spread * errors);
  return std::clamp((growth - errors) / 2, -most, most) + expected.sum * error.sum / count;
}

/// Whether the change in a bucket is a multiple of `part`. The sums are linear, so they show that.
bool is_multiple_of(const Bucket& part, const Bucket& before, const Bucket& now) {
  double changes = 0;
  double squares = 0;
  double products = 0;
  for (size_t k = 0; k < Bucket::draws; ++k) {
    const double change = now.projections[k] - before.projections[k];
    changes += change * change;
    squares += part.projections[k] * part.projections[k];
    products += change * part.projections[k];
  }
  return products * products > (1 - 1e-4) * changes * squares;
}

}  // namespace

SketchErrors::SketchErrors(const Sketch& expected, Sketch actual)
    : expected_(expected), actual_(std::move(actual)) {
  const auto count = double(element_count(expected.plan.shape));
  for (size_t p = 0; p < expected.partitions.size(); ++p) {
    const Partition& partition = expected.partitions[p];
    std::vector<BucketError>& errors = errors_.emplace_back();
    for (int64_t b = 0; b < std::ssize(partition.buckets); ++b) {
      const int64_t slices = partition.first_slice(b + 1) - partition.first_slice(b);
      errors.push_back(error_of(partition.buckets[b], actual_.partitions[p].buckets[b],
                                count * double(slices) / double(partition.slices)));
    }
  }
}

BucketError SketchErrors::error_of(const Bucket& expected, const Bucket& actual,
                                   double length) const {
  const auto apart = [&](double stored, double found) {
    const double beyond = std::abs(found - stored) - expected_.rounding * std::abs(stored);
    return std::copysign(std::max(beyond, 0.0), found - stored);
  };
  if (!std::isfinite(actual.squares)) return {length, 0, HUGE_VAL, HUGE_VAL};
  BucketError error{length, apart(expected.sum, actual.sum)};
  for (size_t k = 0; k < Bucket::draws; ++k) {
    const double difference = apart(expected.projections[k], actual.projections[k]);
    error.estimate += difference * difference / Bucket::draws;
  }
  // An offset is known exactly, and no error is smaller than the change in the norm.
  const double offset = error.sum * error.sum / length;
  const double norms = apart(std::sqrt(expected.squares), std::sqrt(actual.squares));
  const double varying = std::max(0.0, error.estimate - 1.25 * offset);
  error.at_least = std::max(norms * norms, offset + varying / (estimate_margin * estimate_margin));
  return error;
}

Sums SketchErrors::values() const {
  double error_squares = 0;
  for (const BucketError& error : errors_.back()) error_squares += error.estimate;
  const double norms = std::sqrt(actual_.squares) - std::sqrt(expected_.squares);
  return sums_in_units(expected_.nonzero, expected_.squares, expected_.fourths, actual_.squares,
                       std::max(error_squares, norms * norms), expected_.plan.unit);
}

Sums SketchErrors::fillers() const {
  const Bucket& stored = expected_.fillers;
  if (stored.nonzero == 0) return {};
  return sums_in_units(stored.nonzero, stored.squares,
                       stored.squares * stored.largest * stored.largest, actual_.fillers.squares,
                       error_of(stored, actual_.fillers, stored.nonzero).at_least,
                       expected_.plan.filler_unit);
}

Slicing SketchErrors::slicing(size_t partition) const {
  const Partition& stored = expected_.partitions[partition];
  const double unit = expected_.plan.unit;
  Slicing slicing{stored.axis, stored.by == Partition::By::rows, stored.stride,
                  element_count(expected_.plan.shape) / std::ssize(stored.buckets)};
  std::vector<double> sizes;
  for (size_t b = 0; b < stored.buckets.size(); ++b) {
    const Bucket& bucket = stored.buckets[b];
    const Bucket& found = actual_.partitions[partition].buckets[b];
    const BucketError& error = errors_[partition][b];
    slicing.slices.push_back({bucket.nonzero, bucket.sum * unit, bucket.squares * unit * unit,
                              error.sum * unit, error.at_least * unit * unit,
                              product_in(bucket, found, error) * unit * unit,
                              std::max(0.0, found.nonzero - bucket.nonzero)});
    if (bucket.nonzero > 0) sizes.push_back(slicing.slices.back().size());
  }
  std::ranges::sort(sizes);
  if (!sizes.empty()) slicing.typical = sizes[3 * (sizes.size() - 1) / 4];
  return slicing;
}

std::vector<Slicing> SketchErrors::whole_slicings() const {
  std::vector<Slicing> all;
  // Their sums are doubles, which the squares of other values would overflow or underflow.
  if (expected_.plan.unit <= 1e-100 || expected_.plan.unit >= 1e100) return all;
  for (size_t p = 0; p + 1 < expected_.partitions.size(); ++p) {
    if (!expected_.partitions[p].is_grouped()) all.push_back(slicing(p));
  }
  return all;
}

std::string SketchErrors::place_of(size_t partition, int64_t bucket) const {
  const Partition& stored = expected_.partitions[partition];
  const int64_t first = stored.first_slice(bucket);
  const int64_t last = stored.first_slice(bucket + 1) - 1;
  if (stored.by == Partition::By::axis) {
    return first == last ? fmt::format("slice {} along axis {}", first, stored.axis)
                         : fmt::format("slices {} to {} along axis {}", first, last, stored.axis);
  }
  Shape outer = expected_.plan.shape;
  outer.resize(stored.axis + 1);
  const std::string from = to_string(position_of(first, outer));
  return first == last
             ? "the row at " + from
             : fmt::format("the rows from {} to {}", from, to_string(position_of(last, outer)));
}

SketchErrors errors_against_sketch(const DumpTensor& expected, DumpTensor actual, ValueKinds& kinds,
                                   const ReadProgress& progress) {
  // Whether padding applies goes by the name.
  if (expected.sketch->plan.padding) actual.name = expected.name;
  return {*expected.sketch, sketch_like(expected.sketch->plan, actual, kinds, progress)};
}

bool has_sketched_values(const DumpTensor& sketched, const DumpTensor& other) {
  if (other.sketch) return sketched.sketch->hash == other.sketch->hash;
  ValueKinds unused(sketched.shape, sketched.type, {});
  return sketched.sketch->hash ==
         errors_against_sketch(sketched, other, unused, unreported).actual().hash;
}

std::vector<SketchedChannel> sketched_channels(const DumpTensor& expected, const DumpTensor& actual,
                                               size_t axis) {
  ValueKinds unused(expected.shape, expected.type, {});
  const SketchErrors errors = errors_against_sketch(expected, actual, unused, unreported);
  const std::vector<Partition>& partitions = errors.expected().partitions;
  const size_t p = std::ranges::find(partitions, axis, &Partition::axis) - partitions.begin();
  const Partition& stored = partitions.at(p);
  // The actual tensor is there, so each of its slices can have a bucket of its own.
  SketchPlan fine = errors.expected().plan;
  fine.buckets = stored.slices;
  const Sketch single = sketch_like(fine, actual, unused, unreported);
  std::vector<SketchedChannel> channels;
  for (const Slice& slice : errors.slicing(p).slices) {
    const int64_t b = std::ssize(channels);
    SketchedChannel& channel = channels.emplace_back(slice.error_squares, slice.squares);
    const Bucket& before = stored.buckets[b];
    const Bucket& now = errors.actual().partitions[p].buckets[b];
    for (int64_t i = stored.first_slice(b); i < stored.first_slice(b + 1); ++i) {
      const Bucket& one = single.partitions[p].buckets[i];
      const bool scaled = is_multiple_of(one, before, now);
      channel.scaled = channel.scaled || scaled;
      channel.lost = channel.lost || (one.nonzero == 0 && now.nonzero < before.nonzero) ||
                     (scaled && now.nonzero - before.nonzero == one.nonzero);
    }
  }
  return channels;
}

}  // namespace lockstep
