#include "harness/diff/sinusoids.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "harness/diff/element_reader.hpp"
#include "harness/diff/golden/sketch_errors.hpp"

namespace lockstep {
namespace {

// The angles of fewer positions round by less than any tensor may be off.
constexpr int64_t fewest_positions = 128;
constexpr int64_t most_sinusoids = 1 << 16;

/// One column. A sinusoid of frequency w has x[p-1] - 2 x[p] + x[p+1] = -4 sin²(w/2) x[p].
class Sinusoid {
 public:
  void add(double next) {
    if (++count_ > 2) {
      const double bend = before_ - 2 * last_ + next;
      squares_ += last_ * last_;
      products_ += last_ * bend;
      bends_ += bend * bend;
    }
    before_ = last_;
    last_ = next;
    amplitude_ = std::max(amplitude_, std::abs(next));
  }

  /// Returns whether it is one. `rounding` is that of a value, and `roundoff` that of an angle.
  bool fit(double rounding, double roundoff) {
    slope_ = squares_ > 0 ? products_ / squares_ : 0;
    const double frequency = 2 * std::asin(std::sqrt(std::clamp(-slope_ / 4, 0.0, 1.0)));
    // Each side rounds the frequency and the angle, and before them the exponent, whose error the
    // power magnifies by the frequency's logarithm.
    const double roundings = frequency > 0 ? 4 + 4 * std::abs(std::log(frequency)) : 0;
    at_start_ = amplitude_ * rounding;
    per_position_ = amplitude_ * roundings * roundoff * frequency;
    const double misfit = std::sqrt(std::max(0.0, bends_ - slope_ * products_) / double(count_));
    // The last term is what these sums lose.
    return misfit <= 2 * tolerance(count_) + 0x1p-20 * amplitude_;
  }

  bool follows(double before, double last, double next) const {
    return std::abs(before - (2 + slope_) * last + next) <= 4 * tolerance(count_);
  }

  double tolerance(int64_t position) const { return at_start_ + per_position_ * double(position); }

 private:
  int64_t count_ = 0;
  double before_ = 0;
  double last_ = 0;
  double squares_ = 0;
  double products_ = 0;
  double bends_ = 0;
  double amplitude_ = 0;
  double slope_ = 0;
  double at_start_ = 0;
  double per_position_ = 0;
};

/// A tensor as sinusoids in the position along one axis.
class SineTable {
 public:
  static std::optional<SineTable> of(const DumpTensor& tensor, size_t axis,
                                     const Tolerance& tolerance) {
    const int64_t count = tensor.count();
    SineTable table;
    table.positions_ = tensor.shape[axis];
    table.inner_ = strides_of(tensor.shape)[axis];
    if (table.positions_ < fewest_positions || count / table.positions_ > most_sinusoids) return {};
    table.columns_.resize(count / table.positions_);
    ElementReader values(tensor);
    for (int64_t i = 0; i < count; ++i) table.columns_[table.column_of(i)].add(values[i]);
    // Angles that are kept in 16 bits are a fault, whatever the table is stored in.
    const double roundoff = tolerance.arithmetic == "f64" ? 0x1p-53 : 0x1p-24;
    for (Sinusoid& column : table.columns_) {
      if (!column.fit(tolerance.own / 2, roundoff)) return {};
    }
    return table;
  }

  double tolerance(int64_t index) const {
    return columns_[column_of(index)].tolerance(index / inner_ % positions_);
  }

  /// Whether no single element of the tensor that it was fitted to leaves its sinusoid.
  bool is_smooth(const DumpTensor& tensor) const {
    std::vector<std::array<double, 2>> earlier(columns_.size());
    ElementReader values(tensor);
    for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
      auto& [before, last] = earlier[column_of(i)];
      const bool has_two = i / inner_ % positions_ >= 2;
      if (has_two && !columns_[column_of(i)].follows(before, last, values[i])) return false;
      before = std::exchange(last, values[i]);
    }
    return true;
  }

 private:
  int64_t column_of(int64_t index) const {
    return index / (inner_ * positions_) * inner_ + index % inner_;
  }

  int64_t positions_ = 0;
  int64_t inner_ = 0;
  std::vector<Sinusoid> columns_;
};

double share_of(double error, double tolerance) {
  if (std::isnan(error)) return HUGE_VAL;
  return error == 0 ? 0 : std::abs(error) / tolerance;
}

/// The largest share of its tolerance that an element uses, if the positions lie along `axis`.
double used_by_angles(const TensorPair& pair, size_t axis, const Tolerance& tolerance) {
  const std::optional<SineTable> table = SineTable::of(*pair.expected, axis, tolerance);
  if (!table) return HUGE_VAL;
  ElementReader expected(*pair.expected);
  ElementReader actual(*pair.actual);
  double used = 0;
  for (int64_t i = 0, count = pair.expected->count(); i < count && used <= 1; ++i) {
    used = std::max(used, share_of(actual[i] - expected[i], table->tolerance(i)));
  }
  return used;
}

/// Here the actual tensor must be the table. The samples and the buckets show that it is the same.
double used_by_angles_in_sketch(const TensorPair& pair, size_t axis, const Tolerance& tolerance) {
  const std::optional<SineTable> table = SineTable::of(*pair.actual, axis, tolerance);
  if (!table || !table->is_smooth(*pair.actual)) return HUGE_VAL;
  ValueKinds unused(pair.expected->shape, pair.expected->type, {});
  const SketchErrors errors =
      errors_against_sketch(*pair.expected, *pair.actual, unused, unreported);
  const Sketch& sketch = errors.expected();
  const std::vector<int64_t> places = sketch.plan.sampled();
  double used = 0;
  for (size_t i = 0; i < places.size(); ++i) {
    used = std::max(used, share_of(errors.actual().samples[i] - sketch.samples[i],
                                   table->tolerance(places[i])));
  }
  for (size_t p = 0; p + 1 < sketch.partitions.size(); ++p) {
    const Partition& partition = sketch.partitions[p];
    std::vector<double> allowed(partition.buckets.size());
    for (int64_t i = 0, count = pair.actual->count(); i < count; ++i) {
      allowed[partition.bucket_of(i)] += std::pow(table->tolerance(i), 2);
    }
    for (size_t b = 0; b < allowed.size(); ++b) {
      used = std::max(used, share_of(std::sqrt(errors.in(p)[b].at_least) * sketch.plan.unit,
                                     std::sqrt(allowed[b])));
    }
  }
  return used;
}

}  // namespace

void excuse_if_rounded_angles(const TensorPair& pair, PairVerdict& verdict) {
  if (!verdict.is_finite_failure() || verdict.error > 1.0 / 16) return;
  for (size_t axis = 0; axis < pair.expected->shape.size(); ++axis) {
    const double used = verdict.sketched ? used_by_angles_in_sketch(pair, axis, verdict.tolerance)
                                         : used_by_angles(pair, axis, verdict.tolerance);
    if (!(used <= 1)) continue;
    verdict.accept(Excuse::rounded_angles);
    verdict.used = used;
    verdict.wrong = 0;
    verdict.doubtful = false;
    verdict.faint.reset();
    return;
  }
}

}  // namespace lockstep
