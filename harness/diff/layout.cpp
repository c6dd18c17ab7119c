#include "harness/diff/layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "engine/core/random.hpp"
#include "harness/compare/walk.hpp"
#include "harness/diff/golden/sketch.hpp"
#include "harness/tensors/tensor_reader.hpp"
#include "harness/tensors/window.hpp"

namespace lockstep {
namespace {

constexpr size_t most_permuted_axes = 5;

struct Arrangement {
  Walk walk;  ///< Over the actual tensor's elements, in the order of the expected ones.
  std::string how;
  Shape axes;  ///< If it transposes an actual tensor with the expected number of axes.
};

/// Whether joining neighbouring axes of `fine` can give `coarse`.
bool joins_into(const Shape& fine, const Shape& coarse) {
  const Shape strides = strides_of(fine);
  std::set<int64_t> cuts(strides.begin(), strides.end());
  cuts.insert(element_count(fine));
  return std::ranges::all_of(strides_of(coarse), [&](int64_t cut) { return cuts.contains(cut); });
}

/// Axes of length 1 may move without moving a value.
bool is_transposed(Shape a, Shape b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a != b && std::ranges::is_permutation(a, b);
}

/// The stored order comes first. The side with more axes is the one that is transposed, as when
/// attention's heads are an axis of their own.
std::vector<Arrangement> arrangements(const Shape& expected, const Shape& actual) {
  std::vector<Arrangement> all{{{actual, strides_of(actual)}, "in their stored order"}};
  const bool of_actual = actual.size() >= expected.size();
  const Shape& fine = of_actual ? actual : expected;
  Shape axes(fine.size());
  std::iota(axes.begin(), axes.end(), 0);
  while (axes.size() <= most_permuted_axes && std::ranges::next_permutation(axes).found) {
    const Shape sizes = permuted(fine, axes);
    if (actual.size() == expected.size() ? sizes != expected
                                         : !joins_into(sizes, of_actual ? expected : actual)) {
      continue;
    }
    const std::string how = fmt::format("with the {} axes in the order {}",
                                        of_actual ? "actual" : "expected", to_string(axes));
    all.push_back({of_actual ? transposing_walk(actual, axes) : untransposing_walk(expected, axes),
                   how, actual.size() == expected.size() ? axes : Shape()});
  }
  return all;
}

/// In rising order, since a compressed file cannot go back cheaply.
void read_at_keys(const DumpTensor& tensor, std::map<int64_t, double>& values) {
  TensorReader reader(tensor);
  for (auto& [index, value] : values) reader.read(index, {&value, 1});
}

/// For each, from 0 if a sample of the values is equal to about 0.7 if it is unrelated.
std::vector<double> distances(const DumpTensor& expected, const DumpTensor& actual,
                              const std::vector<Arrangement>& all) {
  std::map<int64_t, double> wanted;
  std::map<int64_t, double> found;
  Random random(1, 0);
  if (expected.sketch) {
    wanted = expected.sketch->samples_by_place();
  } else {
    for (int i = 0; i < 512; ++i) wanted[random.below(expected.count())] = 0;
    read_at_keys(expected, wanted);
  }
  for (const auto& [index, value] : wanted) {
    for (const Arrangement& each : all) found[each.walk(index)] = 0;
  }
  read_at_keys(actual, found);
  std::vector<double> result;
  for (const Arrangement& each : all) {
    double sum = 0;
    double terms = 0;
    for (const auto& [index, x] : wanted) {
      const double y = found[each.walk(index)];
      if (x == 0 && y == 0) continue;
      const double apart = std::abs(x - y) / (std::abs(x) + std::abs(y));
      sum += std::isfinite(apart) ? apart : double(std::isfinite(x) != std::isfinite(y));
      ++terms;
    }
    result.push_back(sum / std::max(terms, 1.0));
  }
  return result;
}

}  // namespace

std::optional<Rearranged> LayoutFinder::find(const DumpTensor& expected, const DumpTensor& actual) {
  if (expected.count() != actual.count() || expected.count() == 0) return {};
  const bool same_shape = expected.shape == actual.shape;
  const std::vector<Arrangement> all = arrangements(expected.shape, actual.shape);
  if (same_shape && all.size() == 1) return {};
  const std::vector<double> apart = distances(expected, actual, all);
  auto best = size_t(std::ranges::min_element(apart) - apart.begin());
  const auto last = size_t(std::ranges::find(all, last_, &Arrangement::how) - all.begin());
  if (same_shape && !(apart[best] < std::min(0.25, apart[0] / 2))) return {};
  if (apart[best] >= 0.25 && last == all.size()) return {};
  if (last < all.size() && (apart[best] >= 0.25 || apart[last] == apart[best])) best = last;

  const Arrangement& chosen = all[best];
  last_ = chosen.how;
  DumpTensor view = in_row_major(actual);
  view.shape = expected.shape;
  if (const Walk& walk = chosen.walk; !is_row_major(walk.sizes, walk.strides)) {
    view.open = [open = view.open, walk, bytes = int64_t(info(view.type).bytes)] {
      return from_strides(open(), walk.sizes, walk.strides, bytes);
    };
  }
  Rearranged moved{std::move(view), chosen.how};
  if (same_shape && chosen.axes != last_axes_) {
    moved.doubt = "no earlier tensor was transposed in this way";
  } else if (best == 0 && is_transposed(expected.shape, actual.shape)) {
    moved.doubt =
        "its shape is transposed and its values are not, as after a reshape in place of a "
        "transpose";
  } else if (!chosen.axes.empty()) {
    last_axes_ = chosen.axes;
  }
  return moved;
}

bool LayoutFinder::would_hide_in(const Shape& shape) const {
  if (last_axes_.empty() || last_axes_.size() != shape.size()) return false;
  return permuted(shape, last_axes_) == shape &&
         !is_row_major(shape, permuted(strides_of(shape), last_axes_));
}

}  // namespace lockstep
