// Explanations that say where in the expected tensor each actual value came from.

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "harness/compare/signatures.hpp"
#include "harness/compare/walk.hpp"

namespace lockstep::signatures {
namespace {

/// For a flat index of the actual tensor, the flat index of the expected value that it holds.
using Source = std::function<int64_t(int64_t)>;

/// Reads in rising order, since a compressed file cannot go back cheaply.
std::vector<double> gather(const ReadValues& read, const std::vector<int64_t>& indices) {
  constexpr int64_t reach = 512;
  std::vector<size_t> order(indices.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return indices[i]; });
  std::vector<double> values(indices.size());
  std::vector<double> run;
  for (size_t next = 0; next < order.size();) {
    const int64_t first = indices[order[next]];
    size_t end = next;
    while (end < order.size() && indices[order[end]] < first + reach) ++end;
    run.resize(indices[order[end - 1]] - first + 1);
    read(first, run);
    for (; next < end; ++next) values[order[next]] = run[indices[order[next]] - first];
  }
  return values;
}

std::vector<ElementPair> spread(const std::vector<ElementPair>& elements, size_t count) {
  count = std::min(count, elements.size());
  std::vector<ElementPair> chosen(count);
  for (size_t i = 0; i < count; ++i) chosen[i] = elements[i * elements.size() / count];
  return chosen;
}

/// A value's own tolerance stayed behind when it moved, so typical ones stand in for it.
class Closeness {
 public:
  explicit Closeness(const Sample& sample) {
    std::vector<double> absolute;
    std::vector<double> relative;
    for (const ElementPair& element : spread(sample.elements, 1021)) {
      if (!std::isfinite(element.expected) || !std::isfinite(element.tolerance)) continue;
      if (element.expected == 0) continue;
      absolute.push_back(element.tolerance);
      relative.push_back(element.tolerance / std::abs(element.expected));
    }
    if (absolute.empty()) return;
    // The lower quartile, since masks may fill more than half of a tensor.
    std::ranges::sort(absolute);
    absolute_ = absolute[absolute.size() / 4];
    relative_ = median(relative);
  }

  bool operator()(double expected, double actual) const {
    return !ElementPair{0, expected, actual, absolute_ + relative_ * std::abs(expected)}.wrong();
  }

 private:
  double absolute_ = 0;
  double relative_ = 0;
};

bool explains(const Sample& sample, const Closeness& close, const Source& source) {
  std::vector<int64_t> indices;
  indices.reserve(sample.elements.size());
  for (const ElementPair& element : sample.elements) indices.push_back(source(element.index));
  const std::vector<double> values = gather(sample.evidence.expected, indices);
  size_t misses = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const ElementPair& element = sample.elements[i];
    misses += indices[i] == element.index ? element.wrong() : !close(values[i], element.actual);
  }
  return misses <= sample.wrong.size() / 100;
}

struct Transposition {
  Walk source;
  std::string finding;
};

/// Both ways round: transposed values under any shape, and untouched ones read as if transposed.
std::vector<Transposition> transpositions(const Shape& shape, const Shape& actual_shape) {
  constexpr size_t max_rank = 6;
  std::vector<Transposition> fitting;
  std::vector<Transposition> others;
  Shape axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  while (shape.size() <= max_rank && std::ranges::next_permutation(axes).found) {
    (permuted(shape, axes) == actual_shape ? fitting : others)
        .push_back({transposing_walk(shape, axes),
                    fmt::format("the values are the expected ones with the axes in the order {}",
                                to_string(axes))});
    others.push_back({untransposing_walk(shape, axes),
                      fmt::format("the values are the expected ones, read as if they were stored "
                                  "with the axes in the order {}",
                                  to_string(axes))});
  }
  fitting.insert(fitting.end(), others.begin(), others.end());
  return fitting;
}

/// For each actual slice along an axis, the expected slice that it seems to be. Empty if one has
/// no partner. Slices are told apart at the places where wrong elements were seen.
Shape match_slices(const Sample& sample, const Closeness& close, int64_t slices, int64_t stride) {
  std::set<int64_t> places;
  for (const ElementPair& element : spread(sample.wrong, slices > 1024 ? 13 : 61)) {
    places.insert(element.index - element.index / stride % slices * stride);
  }
  std::vector<int64_t> indices;
  for (int64_t slice = 0; slice < slices; ++slice) {
    for (const int64_t place : places) indices.push_back(place + slice * stride);
  }
  const std::vector<double> expected = gather(sample.evidence.expected, indices);
  const std::vector<double> actual = gather(sample.evidence.actual, indices);
  const auto width = std::ssize(places);
  const auto alike = [&](int64_t from, int64_t to) {
    return std::equal(expected.begin() + from * width, expected.begin() + (from + 1) * width,
                      actual.begin() + to * width, close);
  };
  Shape sources(slices);
  std::iota(sources.begin(), sources.end(), 0);
  Shape moved;
  std::ranges::copy_if(sources, std::back_inserter(moved), [&](int64_t s) { return !alike(s, s); });
  Shape unused = moved;
  for (const int64_t slice : moved) {
    const auto from = std::ranges::find_if(unused, [&](int64_t s) { return alike(s, slice); });
    if (from == unused.end()) return {};
    sources[slice] = *from;
    unused.erase(from);
  }
  return moved.empty() ? Shape{} : sources;
}

std::string describe_order(Shape order) {
  if (order.size() > 2 && std::ranges::is_sorted(order, std::greater{})) return "reverse order";
  constexpr size_t shown = 12;
  if (order.size() <= shown) return "the order " + to_string(order);
  int64_t moved = 0;
  while (order[moved] == moved) ++moved;
  return fmt::format("another order: slice {} is expected slice {}", moved, order[moved]);
}

}  // namespace

Finding layout(const Sample& sample) {
  const Evidence& evidence = sample.evidence;
  if (sample.elements.empty()) return {};
  if (sample.wrong.empty()) {
    if (evidence.shape == evidence.actual_shape) return {};
    return Diagnosis{Cause::layout, "the values agree in their stored order", "reshape one side"};
  }
  // A few wrong elements rule out most candidates, in one reading of the expected tensor.
  const auto candidates = transpositions(evidence.shape, evidence.actual_shape);
  const std::vector<ElementPair> examples = spread(sample.wrong, 31);
  std::vector<int64_t> indices;
  for (const Transposition& candidate : candidates) {
    for (const ElementPair& example : examples) indices.push_back(candidate.source(example.index));
  }
  const std::vector<double> values = gather(evidence.expected, indices);
  const Closeness close(sample);
  int trials = 8;
  for (size_t c = 0; c < candidates.size() && trials > 0; ++c) {
    size_t hits = 0;
    for (size_t p = 0; p < examples.size(); ++p) {
      const size_t at = c * examples.size() + p;
      hits += indices[at] != examples[p].index && close(values[at], examples[p].actual);
    }
    if (hits < examples.size() - examples.size() / 16) continue;
    --trials;
    if (!explains(sample, close, std::cref(candidates[c].source))) continue;
    return Diagnosis{Cause::layout, candidates[c].finding,
                     "look for a transpose that one side lacks, as between NCHW and NHWC or "
                     "batch-first and time-first"};
  }
  return {};
}

Finding row_order(const Sample& sample) {
  constexpr int64_t max_slices = 1 << 14;
  if (sample.wrong.size() < 2) return {};
  const Shape& shape = sample.evidence.shape;
  const Closeness close(sample);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t slices = shape[axis];
    const int64_t stride = strides_of(shape)[axis];
    if (slices < 2 || slices > max_slices) continue;
    // Single numbers that are only roughly equal, or are all 0 and 1, pair up by chance.
    const auto by_chance = [](const ElementPair& element) {
      return std::abs(element.error()) < 100 * element.tolerance || element.expected == 0 ||
             element.expected == 1;
    };
    if (slices == sample.count && std::ranges::all_of(sample.wrong, by_chance)) continue;
    const Shape order = match_slices(sample, close, slices, stride);
    const auto source = [&](int64_t index) {
      const int64_t slice = index / stride % slices;
      return index + (order[slice] - slice) * stride;
    };
    if (order.empty() || !explains(sample, close, source)) continue;
    return Diagnosis{Cause::row_order,
                     fmt::format("the slices along axis {} are the expected ones in {}", axis,
                                 describe_order(order)),
                     axis == 0 ? "look for a sort or a shuffle of the batch that was not undone"
                               : "compare the order of the channels, heads, gates or time steps"};
  }
  return {};
}

}  // namespace lockstep::signatures
