#include "harness/diff/kinks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <span>
#include <vector>

#include "harness/diff/golden/sketch_errors.hpp"
#include "harness/diff/gradients.hpp"
#include "harness/diff/roles.hpp"
#include "harness/tensors/tensor_reader.hpp"

namespace lockstep {
namespace {

struct Channel {
  double errors = 0;  ///< Both are sums of squares.
  double values = 0;
};

bool is_concentrated(std::vector<Channel> channels) {
  const auto few = std::min<int64_t>(std::ssize(channels) / 16, 32);
  if (few == 0) return false;
  const auto total = [&](int64_t count) {
    Channel sum;
    for (const Channel& each : std::span(channels).first(count)) {
      sum = {sum.errors + each.errors, sum.values + each.values};
    }
    return sum;
  };
  // The last channel alone is how a loop's remainder goes wrong.
  const Channel all = total(std::ssize(channels));
  if (channels.back().errors > all.errors / 2) return false;
  std::ranges::sort(channels, std::greater{}, &Channel::errors);
  int64_t count = 1;
  while (count < few && total(count).errors < 0.8 * all.errors) ++count;
  // Any error is mostly in the channels that are most of the tensor.
  return total(count).errors >= 0.8 * all.errors && total(count).values < all.values / 2;
}

bool is_concentrated_in(const Slicing& axis) {
  std::vector<Channel> channels;
  channels.reserve(axis.slices.size());
  for (const Slice& slice : axis.slices) channels.push_back({slice.error_squares, slice.squares});
  return is_concentrated(channels);
}

bool error_is_in_few_channels(const DumpTensor& expected, const DumpTensor& actual) {
  if (expected.sketch) {
    return std::ranges::any_of(sketched_channels(expected, actual), is_concentrated_in);
  }
  constexpr int64_t most_channels = 1 << 18;
  constexpr int64_t piece = 1 << 13;
  // A parameter has its outputs on its first axis or its last, and an activation on its second.
  const Shape& shape = expected.shape;
  const Shape strides = strides_of(shape);
  std::vector<std::vector<Channel>> errors(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] <= most_channels) errors[axis].resize(shape[axis]);
  }
  TensorReader expected_reader(expected);
  TensorReader actual_reader(actual);
  for (int64_t first = 0; first < expected.count(); first += piece) {
    std::vector<double> x(std::min(piece, expected.count() - first));
    std::vector<double> y(x.size());
    expected_reader.read(first, x);
    actual_reader.read(first, y);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      for (int64_t i = 0; !errors[axis].empty() && i < std::ssize(x); ++i) {
        Channel& channel = errors[axis][(first + i) / strides[axis] % shape[axis]];
        channel.errors += (y[i] - x[i]) * (y[i] - x[i]);
        channel.values += x[i] * x[i];
      }
    }
  }
  return std::ranges::any_of(errors, is_concentrated);
}

/// A block's parameters are saved as they were declared, so its norm may come before the kink that
/// it inherits from.
bool kink_lies_just_ahead(const LaterPairs& later, const PairVerdict& verdict) {
  if (!verdict.diagnosis || !is_unexplained(*verdict.diagnosis)) return false;
  for (size_t steps = 1; steps <= 5; ++steps) {
    const std::optional<PairVerdict> next = later.verdict(steps);
    if (!next || next->passed) continue;
    // Had this tensor's error caused the next, that would be spread out too.
    const Matching::Pair& pair = later.pair(steps);
    if (next->error <= 1.0 / 8 && error_is_in_few_channels(*pair.expected, *pair.actual)) {
      return next->error >= verdict.error / 8;
    }
    if (!is_vector(*pair.expected)) return false;
  }
  return false;
}

}  // namespace

void excuse_if_kink(const TensorPair& pair, double reached, const LaterPairs& later,
                    PairVerdict& verdict) {
  // Where nothing has differed yet, no unit can have switched.
  if (!verdict.is_finite_failure() || reached == 0 || verdict.error > 1.0 / 8) return;
  if (!error_is_in_few_channels(*pair.expected, *pair.actual) &&
      !kink_lies_just_ahead(later, verdict)) {
    return;
  }
  // The unit passes its share on to the earlier layers, which a fault in this tensor would not.
  int seen = 0;
  int raised = 0;
  for (size_t steps = 1; steps <= 6 && raised < 2; ++steps) {
    const std::optional<PairVerdict> next = later.verdict(steps);
    seen += next.has_value();
    raised += next && next->error > verdict.error / 8 && next->error < 0.25;
  }
  if (raised < 2 && (seen > 3 || verdict.error > 1.0 / 64)) return;
  verdict.accept(Excuse::kink);
  verdict.faint.reset();
  // One unit is a small part of a layer. In an activation's gradient, a few tokens look the same.
  const bool of_parameter = names_a_parameter(pair.expected->name) || is_vector(*pair.expected);
  if (raised < 2 || !of_parameter || verdict.error > 1.0 / 24) {
    verdict.open = {fmt::format("a few channels are off, by {} in all, as when a ReLU's unit is on "
                                "in one run only",
                                as_percentage(verdict.error)),
                    "another input would settle it: a fault stays in these channels"};
  }
}

}  // namespace lockstep
