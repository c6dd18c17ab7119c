// Reads a pair of dumped tensors a block at a time, and measures how they differ.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "harness/compare/diagnose.hpp"
#include "harness/diff/slices.hpp"
#include "harness/diff/sums.hpp"
#include "harness/diff/value_kinds.hpp"
#include "harness/tensors/tensor_reader.hpp"

namespace lockstep {

/// Told of each element count as it is read.
using ReadProgress = std::function<void(int64_t elements)>;
inline void unreported(int64_t /*elements*/) {}

struct WorstElement {
  Shape position;
  long double expected = 0;
  long double actual = 0;
  double used = 0;  ///< Its share of its tolerance. Infinite if it had none.
};

/// Whether both are how a mask says "never": -inf, or the lowest number of some type.
bool are_both_lowest(double expected, double actual);

/// A derived tolerance depends on the tensor's scale, which is known only at its end. So one pass
/// takes the sums and each block's largest error, and a second revisits the blocks that might fail.
class PairScan {
 public:
  /// The two have one number of elements. With `maps` it notes where the wrong ones lie.
  PairScan(const DumpTensor& expected, const DumpTensor& actual,
           const std::optional<Precision>& declared, bool maps);

  /// From now on, two values that `are_both_lowest` are equal.
  void take_lowest_alike() { lowest_alike_ = true; }
  /// The only pass, for the tolerance `absolute + relative * |expected|`.
  void compare(double absolute, double relative, const ReadProgress& progress);
  /// Or else the first pass,
  void measure(const ReadProgress& progress);
  /// and the second, for `absolute + relative * max(|expected|, the size of its slices)`.
  void revisit(double absolute, double relative);

  int64_t count() const { return count_; }
  ElementType narrower() const { return narrower_; }
  const ValueKinds& kinds() const { return kinds_; }
  const PairSums& all() const { return all_; }
  /// After `measure`.
  double largest_error() const { return largest_error_; }
  /// The two parts of `all`.
  const Sums& values() const { return values_; }
  const Sums& fillers() const { return fillers_; }
  /// Without the fillers.
  const std::vector<Slicing>& slicings() const { return slicings_; }
  const Slice& as_one_slice() const { return whole_; }
  /// Whether their axes count from the last.
  bool reversed() const { return column_major_; }

  /// Whether `compare` would have passed zeros too.
  bool zeros_pass() const { return zeros_pass_; }
  int64_t wrong() const { return wrong_.offered(); }
  std::optional<WorstElement> worst() const;
  /// The evidence holds on to this scan.
  void add_to(Evidence& evidence) const;
  ErrorMap map() const { return mapper_ ? mapper_->map() : ErrorMap(); }

 private:
  struct Block {
    int64_t first = 0;
    std::vector<double> expected;
    std::vector<double> actual;
  };

  void load(int64_t first);
  void add_to_slices(SliceSums& slices, bool finite);
  void measure_without(const Fillers& fillers);
  void keep(SliceSums& slices);
  Shape stored_shape() const;
  int64_t row_major(int64_t index) const;
  int64_t stored_index(int64_t row_major) const;
  double tolerance(int64_t index, double expected) const;
  void inspect(const Block& block, bool every_bit);
  template <class Real>
  void note(const ElementPair& element, Real expected, Real actual, double error);

  Shape shape_;
  int64_t count_;
  bool column_major_;
  bool wide_;
  bool lowest_alike_ = false;
  ElementType narrower_;
  TensorReader expected_;
  TensorReader actual_;
  Block block_;

  ValueKinds kinds_;
  PairSums all_;
  Sums values_;
  Sums fillers_;
  std::vector<Slicing> slicings_;
  Slice whole_;
  LocalScale scale_{{}, 0, true};
  std::vector<double> block_errors_;
  double largest_error_ = 0;
  Block roughest_;  ///< The block with the largest error.

  double absolute_ = 0;
  double relative_ = 0;
  bool zeros_pass_ = true;
  Examples wrong_;
  std::optional<ErrorMapper> mapper_;
  WorstElement worst_;
  int64_t worst_index_ = 0;
  double worst_error_ = 0;
};

}  // namespace lockstep
