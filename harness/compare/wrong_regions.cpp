// Explanations that rest on where the wrong elements are.

#include <fmt/core.h>

#include <algorithm>

#include "harness/compare/signatures.hpp"

namespace lockstep::signatures {
namespace {

/// Whether the errors fill a region and stop sharply at its edge. Noise that only now and then
/// exceeds its tolerance does neither.
bool confined_to(const Sample& sample, const std::function<bool(int64_t)>& inside) {
  double members = 0;
  double outsiders = 0;
  double error_inside = 0;
  double error_outside = 0;
  for (const ElementPair& element : sample.elements) {
    const bool within = inside(element.index);
    if (element.wrong() && !within) return false;
    // Where both are zero, as after a ReLU, a fault cannot show.
    if (!element.finite() || (element.expected == 0 && element.actual == 0)) continue;
    (within ? members : outsiders) += 1;
    (within ? error_inside : error_outside) += std::abs(element.error());
  }
  return outsiders > 0 && double(sample.wrong.size()) >= 0.6 * members &&
         error_inside / members > 8 * error_outside / outsiders;
}

bool wrong_are_zero(const Sample& sample) {
  return std::ranges::all_of(sample.wrong, [](const ElementPair& e) { return e.actual == 0; });
}

/// How many rows along one axis are wrong at each end, judged where the other axes are interior.
struct Margins {
  int64_t stride;
  int64_t size;
  int64_t before = 0;
  int64_t after = 0;

  int64_t position(int64_t index) const { return index / stride % size; }
  int64_t depth(int64_t index) const {
    return std::min(position(index), size - 1 - position(index));
  }
  bool covers(int64_t index) const {
    return position(index) < before || position(index) >= size - after;
  }
  void widen_to(int64_t index) {
    int64_t& side = position(index) < size / 2 ? before : after;
    side = std::max(side, depth(index) + 1);
  }
};

/// The narrowest frame around the axes `first` to `last` that holds every wrong element.
std::vector<Margins> frame_of(const Sample& sample, size_t first, size_t last) {
  const Shape& shape = sample.evidence.shape;
  std::vector<Margins> frame;
  for (size_t axis = first; axis <= last; ++axis) {
    if (shape[axis] < 3) return {};
    frame.push_back({strides_of(shape)[axis], shape[axis]});
  }
  // Corners could belong to either edge, so the elements with one nearest edge decide first.
  for (const bool corners : {false, true}) {
    for (const ElementPair& element : sample.wrong) {
      const auto depth = [&](const Margins& axis) { return axis.depth(element.index); };
      const auto covers = [&](const Margins& axis) { return axis.covers(element.index); };
      Margins& nearest = *std::ranges::min_element(frame, {}, depth);
      if (!corners && std::ranges::count(frame, depth(nearest), depth) > 1) continue;
      if (std::ranges::none_of(frame, covers)) nearest.widen_to(element.index);
    }
  }
  return frame;
}

}  // namespace

Finding non_finite(const Sample& sample) {
  const auto first = std::ranges::find_if_not(sample.wrong, &ElementPair::finite);
  if (first == sample.wrong.end()) return {};
  const auto finding = [&](std::string_view what) {
    return fmt::format("{}, and {}, first at {}", sample.extent(), what,
                       to_string(position_of(first->index, sample.evidence.shape)));
  };
  if (std::isfinite(first->actual)) {
    return Diagnosis{Cause::non_finite, finding("an expected NaN or infinity is a number"),
                     "compare the masks, and how each side treats NaN and infinity"};
  }
  if (std::isnan(first->actual)) {
    return Diagnosis{Cause::non_finite, finding("NaN appears"),
                     "look for 0/0, a root or logarithm of a negative number, or unwritten memory"};
  }
  return Diagnosis{Cause::non_finite, finding("infinity appears"),
                   "look for a division by zero or an overflow; f16 ends at 65504"};
}

Finding all_zeros(const Sample& sample) {
  const auto zero = [](const ElementPair& element) { return element.actual == 0; };
  if (sample.evidence.wrong < 2 || !std::ranges::all_of(sample.elements, zero)) return {};
  return Diagnosis{Cause::zeros, fmt::format("all {} elements are zero", sample.count),
                   "check that the kernel ran, and had finished when its output was read"};
}

Finding tail(const Sample& sample) {
  if (sample.wrong.empty()) return {};
  const Shape& shape = sample.evidence.shape;
  // The end of the whole tensor, then the end of every block of its last axes.
  int64_t period = sample.count;
  for (size_t axis = 0; axis < shape.size(); period /= shape[axis++]) {
    int64_t length = 0;
    for (const ElementPair& element : sample.wrong) {
      length = std::max(length, period - element.index % period);
    }
    const auto inside = [&](int64_t index) { return period - index % period <= length; };
    // Whole rows at the bottom of each image are a border.
    const bool rows = axis > 0 && axis + 1 < shape.size() && length % shape.back() == 0;
    if (sample.wrong.size() == 1 && length > 1) continue;
    if (length > period / 2 || (rows && shape.size() > 3) || !confined_to(sample, inside)) continue;
    return Diagnosis{
        Cause::tail,
        fmt::format("{}, all among the last {}{}{}", sample.extent(), length,
                    period == sample.count ? "" : fmt::format(" of every {}", period),
                    wrong_are_zero(sample) ? ", and they are zero" : ""),
        "look at the loop that handles what is left after the last whole vector or tile"};
  }
  return {};
}

Finding border(const Sample& sample) {
  const size_t rank = sample.evidence.shape.size();
  if (rank < 2 || sample.wrong.size() < 4) return {};
  // The spatial axes come last or just before the channels, and there are up to three of them.
  for (size_t axes = std::min<size_t>(rank, 3); axes > 0; --axes) {
    for (size_t channels = 0; channels < 2 && axes + channels <= rank; ++channels) {
      if (axes == 1 && rank < 3) continue;
      const auto frame = frame_of(sample, rank - channels - axes, rank - channels - 1);
      const auto thin = [](const Margins& axis) {
        return 3 * (axis.before + axis.after) <= 2 * axis.size + 1;
      };
      const auto inside = [&](int64_t index) {
        return std::ranges::any_of(frame, [&](const Margins& axis) { return axis.covers(index); });
      };
      int edges = 0;
      for (const Margins& axis : frame) edges += (axis.before > 0) + (axis.after > 0);
      // One edge could as well be one bad channel or example, unless it is a side of an image.
      const bool one_side = rank == 4 && axes == 2 && channels == 0;
      if (edges < (one_side ? 1 : 2) || !std::ranges::all_of(frame, thin)) continue;
      // In a matrix, the first and last rows alone are as likely two examples of a batch.
      const auto framed = [](const Margins& axis) { return axis.before + axis.after > 0; };
      if (rank == 2 && !std::ranges::all_of(frame, framed)) continue;
      if (!confined_to(sample, inside)) continue;
      return Diagnosis{Cause::border, sample.extent() + ", and the interior matches",
                       "compare the padding modes"};
    }
  }
  return {};
}

Finding some_zeros(const Sample& sample) {
  if (sample.wrong.size() < 3 || !wrong_are_zero(sample)) return {};
  const auto clipped = [](const ElementPair& e) { return e.actual >= 0; };
  const auto negative = [](const ElementPair& e) { return e.expected < 0; };
  if (std::ranges::all_of(sample.elements, clipped) &&
      std::ranges::all_of(sample.wrong, negative)) {
    return Diagnosis{Cause::zeros, sample.extent() + ": the negative ones are zero",
                     "look for a ReLU that is fused into this layer, or works in place on it"};
  }
  return Diagnosis{Cause::zeros, sample.extent() + ", and all of those are zero",
                   "look for output that is never written, a mask, or dropout that is still on"};
}

}  // namespace lockstep::signatures
