#include "harness/diff/slice_rules.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "harness/diff/centred_factor.hpp"

namespace lockstep {
namespace {

/// The slices along one axis that are wrong in one way.
struct Tally {
  int64_t count = 0;
  int64_t index = 0;  ///< Of the one with the largest `weight`.
  double weight = 0;
  double error = 0;

  void offer(int64_t slice, double its_weight, double its_error, bool wrong) {
    count += wrong;
    if (its_weight <= weight) return;
    std::tie(index, weight, error) = std::tuple(slice, its_weight, its_error);
  }
};

class SliceRules {
 public:
  SliceRules(const Shape& shape, bool reversed, double scale, const Tolerance& tolerance)
      : shape_(shape), reversed_(reversed), scale_(scale), tolerance_(tolerance) {}

  void judge_sizes(const Slicing& slicing, SliceFindings& findings) const {
    // Below this, the slice's errors are what its larger neighbours' rounding may leave in it.
    const double norm = tolerance_.norm.value_or(0);
    const double negligible =
        std::max({std::min(norm, 0x1p-14) * slicing.typical, std::min(norm / 8, 0x1p-18) * scale_,
                  16 * tolerance_.underflow});
    const double suspect = std::max(std::min(tolerance_.slice, 0.5), tolerance_.faint);
    // Deep in a 16-bit network, the noise is as large as a slice of a quarter the usual size.
    const double faint_below = tolerance_.slice > 0.5 ? 0.5 : 0.25;
    // Rows of zeros may pad a table, as they do a detector's.
    const double fullest = std::ranges::max(slicing.slices, {}, &Slice::nonzero).nonzero;
    const double fewest = std::max(fullest / 2, slicing.slices.size() > 16 ? 8.0 : 2.0);
    Tally ordinary;
    Tally off;
    Tally gross;
    for (int64_t i = 0; i < std::ssize(slicing.slices); ++i) {
      const Slice& slice = slicing.slices[i];
      // What little a ReLU lets through is rightly far out.
      if (slice.nonzero < fewest) continue;
      // Two or three values are often small by chance, but not this small.
      if (slice.nonzero < 4 && slice.size() > slicing.typical / 64) continue;
      const double absolute = std::sqrt(slice.error_squares / slice.nonzero);
      if (!(absolute > negligible)) continue;
      const double error = absolute / slice.size();
      findings.largest = std::max(findings.largest, error);
      if (slice.size() >= faint_below * slicing.typical) {
        ordinary.offer(i, error, error, error > tolerance_.slice);
      }
      if (error <= suspect) continue;
      off.offer(i, absolute, error, true);
      if (error >= gross_error) gross.offer(i, absolute, error, true);
    }
    if (ordinary.error > (findings.worst ? findings.worst->error : 0)) {
      findings.worst = wrong_slice(slicing, ordinary);
    }
    const int64_t slices = std::ssize(slicing.slices);
    Suspicion suspicion = gross.count > 0 ? Suspicion::shut_channel : Suspicion::none;
    if (8 * off.count >= slices || ordinary.error > suspect ||
        (gross.count > 0 && slices <= most_columns)) {
      suspicion = Suspicion::unsettled;
    }
    if (8 * gross.count >= slices) suspicion = Suspicion::fault;
    if (suspicion <= findings.suspicion) return;
    findings.faint = wrong_slice(slicing, gross.count > 0 ? gross : off);
    findings.suspicion = suspicion;
  }

  /// A row of logits may lie far from zero, and its softmax sees only the differences in it.
  void judge_centred_rows(const Slicing& slicing, SliceFindings& findings) const {
    if (reversed_ || slicing.length != shape_.back() || slicing.length < 256) return;
    const auto length = double(slicing.length);
    Tally gross;
    Tally scaled;
    for (int64_t i = 0; i < std::ssize(slicing.slices); ++i) {
      const Slice& row = slicing.slices[i];
      const double spread = row.squares - row.values * row.values / length;
      const double errors = row.error_squares - row.errors * row.errors / length;
      const double rounding = tolerance_.own * tolerance_.own / 4 * row.squares;
      if (const auto factor = centred_factor({&row, 1}, tolerance_)) {
        scaled.offer(i, std::abs(factor->gain), std::abs(factor->gain), true);
      }
      if (spread <= 0 || spread >= row.squares / 4 || errors <= rounding) continue;
      const double error = std::sqrt(errors / spread);
      if (error >= 0.5) gross.offer(i, error, error, true);
    }
    const Suspicion suspicion =
        8 * gross.count >= std::ssize(slicing.slices) ? Suspicion::fault : Suspicion::unsettled;
    if (gross.count + scaled.count == 0 || suspicion <= findings.suspicion) return;
    findings.faint = wrong_slice(slicing, gross.count > 0 ? gross : scaled);
    findings.faint->centred = true;
    findings.suspicion = suspicion;
  }

  void look_for_offsets(const Slicing& slicing, SliceFindings& findings) const {
    if (slicing.rows || slicing.length < 8) return;
    Slice all;
    double constant_values = 0;
    double constant_errors = 0;
    for (const Slice& slice : slicing.slices) {
      all += slice;
      constant_values += slice.values * slice.values / double(slicing.length);
      constant_errors += slice.errors * slice.errors / double(slicing.length);
    }
    // Where the values hardly vary along a slice, nor does their rounding.
    const double varying_values = 1 - constant_values / all.squares;
    const double varying_errors = 1 - constant_errors / all.error_squares;
    const bool constant = varying_errors <= 0.1 && varying_errors < varying_values / 4;
    if (!constant) return;
    const double error = std::sqrt(constant_errors / all.squares);
    if (findings.offsets && findings.offsets->error >= error) return;
    findings.offsets = {axis_of(slicing), error};
  }

 private:
  size_t axis_of(const Slicing& slicing) const {
    return reversed_ ? shape_.size() - 1 - slicing.axis : slicing.axis;
  }

  WrongSlice wrong_slice(const Slicing& slicing, const Tally& tally) const {
    WrongSlice slice{axis_of(slicing), tally.index, tally.error};
    slice.others = std::max<int64_t>(tally.count - 1, 0);
    if (!slicing.rows) {
      slice.place = fmt::format("slice {} along axis {}", slice.index, slice.axis);
      return slice;
    }
    Shape stored = shape_;
    if (reversed_) std::ranges::reverse(stored);
    stored.resize(slicing.axis + 1);
    Shape position = position_of(tally.index, stored);
    slice.index = position.back();
    if (reversed_) std::ranges::reverse(position);
    slice.place = fmt::format("the slice at {} of the {} axes", to_string(position),
                              reversed_ ? "last" : "first");
    return slice;
  }

  const Shape& shape_;
  bool reversed_;
  double scale_;
  const Tolerance& tolerance_;
};

}  // namespace

std::string WrongSlice::describe() const {
  return fmt::format("{} is off by {} of its own {}{}", place, as_percentage(error),
                     centred ? "spread" : "size",
                     others > 0 ? fmt::format(", and {} more like it", others) : "");
}

SliceFindings judge_slices(std::span<const Slicing> slicings, const Shape& shape, bool reversed,
                           double scale, const Tolerance& tolerance, bool result) {
  const SliceRules rules(shape, reversed, scale, tolerance);
  SliceFindings findings;
  for (const Slicing& slicing : slicings) {
    rules.judge_sizes(slicing, findings);
    rules.look_for_offsets(slicing, findings);
    if (result) rules.judge_centred_rows(slicing, findings);
  }
  return findings;
}

}  // namespace lockstep
