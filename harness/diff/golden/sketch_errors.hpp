// What two sketches of one plan show of the difference between their tensors.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/diff/golden/sketch.hpp"

namespace lockstep {

/// Of the errors in one bucket, in the plan's unit.
struct BucketError {
  double length = 0;  ///< The elements in it.
  double sum = 0;
  double estimate = 0;  ///< Of their sum of squares. It is unbiased, and exact for a single error.
  /// The same, lowered so that chance seldom puts it much too high, but never below what is sure.
  double at_least = 0;
};

class SketchErrors {
 public:
  SketchErrors(const Sketch& expected, Sketch actual);

  const Sketch& expected() const { return expected_; }
  const Sketch& actual() const { return actual_; }
  /// For each bucket of the partition at this index.
  const std::vector<BucketError>& in(size_t partition) const { return errors_[partition]; }

  /// These are in the tensor's own unit.
  Sums values() const;
  Sums fillers() const;
  /// A slice for each bucket of a partition by slices.
  Slicing slicing(size_t partition) const;
  /// Of the partitions that have a bucket for each slice.
  std::vector<Slicing> whole_slicings() const;

  /// "slices 96 to 127 along axis 2"
  std::string place_of(size_t partition, int64_t bucket) const;

 private:
  BucketError error_of(const Bucket& expected, const Bucket& actual, double length) const;

  const Sketch& expected_;
  Sketch actual_;
  std::vector<std::vector<BucketError>> errors_;
};

/// With the sketch of an expected tensor that has only that.
SketchErrors errors_against_sketch(const DumpTensor& expected, DumpTensor actual, ValueKinds& kinds,
                                   const ReadProgress& progress);

/// By their hashes. `other` has as many elements, and may have only a sketch too.
bool has_sketched_values(const DumpTensor& sketched, const DumpTensor& other);

/// A slice, or a group of slices.
struct SketchedChannel {
  double errors = 0;  ///< Sums of squares.
  double values = 0;
  bool scaled = false;  ///< The error is that of one slice times a factor.
  bool lost = false;    ///< A slice has become all zeros, or has ceased to be.
};

/// For an axis that is longer than 1.
std::vector<SketchedChannel> sketched_channels(const DumpTensor& expected, const DumpTensor& actual,
                                               size_t axis);

}  // namespace lockstep
