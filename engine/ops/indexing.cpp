#include "engine/ops/indexing.hpp"

namespace lockstep {

void require_walkable(const Shape& shape) {
  if (shape.size() > 8) fail("shape {} has more than 8 dimensions", to_string(shape));
}

size_t axis_in(const Shape& shape, int64_t axis) {
  const auto rank = std::ssize(shape);
  if (axis < -rank || axis >= rank) fail("shape {} has no axis {}", to_string(shape), axis);
  return axis < 0 ? axis + rank : axis;
}

Shape broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() > b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const int64_t m = a[a.size() - back];
    const int64_t n = b[b.size() - back];
    if (m != n && m != 1 && n != 1) {
      fail("shapes {} and {} do not broadcast", to_string(a), to_string(b));
    }
    result[result.size() - back] = m == 1 ? n : m;
  }
  require_walkable(result);
  return result;
}

int64_t broadcast_index(const Shape& position, const Shape& shape) {
  const size_t missing = position.size() - shape.size();
  int64_t flat = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    flat = flat * shape[axis] + (shape[axis] == 1 ? 0 : position[missing + axis]);
  }
  return flat;
}

void set_unbroadcast(GradientBuilder& g, size_t port, ValueId gradient) {
  if (!g.wants(port)) return;
  const Shape shape = g.call().shape(port);
  const Shape stretched = g.shape_of(gradient);
  const size_t missing = stretched.size() - shape.size();
  Shape axes;
  for (size_t axis = 0; axis < stretched.size(); ++axis) {
    const int64_t own = axis < missing ? 1 : shape[axis - missing];
    if (own != stretched[axis]) axes.push_back(int64_t(axis));
  }
  if (!axes.empty()) gradient = g.emit("reduce_sum", {gradient}, {{"axes", axes}})[0];
  g.set(port, g.view(gradient, shape));
}

std::vector<std::vector<int64_t>> lines_along(const Shape& shape, size_t axis) {
  const int64_t count = element_count(shape);
  const int64_t stride = strides_of(shape)[axis];
  std::vector lines(count / shape[axis], std::vector<int64_t>(shape[axis]));
  for (int64_t line = 0; line < std::ssize(lines); ++line) {
    const int64_t first = line / stride * stride * shape[axis] + line % stride;
    for (int64_t k = 0; k < shape[axis]; ++k) lines[line][k] = first + k * stride;
  }
  return lines;
}

std::vector<std::vector<int64_t>> channels_of(const Shape& shape) {
  const int64_t count = element_count(shape);
  const int64_t stride = strides_of(shape)[1];
  std::vector<std::vector<int64_t>> channels(shape[1]);
  for (auto& channel : channels) channel.reserve(count / shape[1]);
  for (int64_t i = 0; i < count;) {
    for (auto& channel : channels) {
      for (const int64_t end = i + stride; i < end; ++i) channel.push_back(i);
    }
  }
  return channels;
}

int64_t channel_count(const Shape& shape) {
  if (shape.size() < 2) fail("shape {} has no channel axis", to_string(shape));
  return shape[1];
}

int64_t index_at(const Tensor& indices, int64_t i, int64_t limit) {
  const auto index = int64_t(indices[i]);
  require(index >= 0 && index < limit, "index {} at position {} is outside 0 to {}", index, i,
          limit - 1);
  return index;
}

Slide::Slide(const Call& call, size_t axis, int64_t input_size, int64_t window_taps)
    : size(input_size),
      taps(window_taps),
      stride(call.list("strides")[axis]),
      dilation(call.list("dilations")[axis]),
      pad_before(call.list("pads")[axis]),
      pad_after(call.list("pads")[axis + 2]) {}

int64_t Slide::positions(bool ceil_mode) const {
  const int64_t padded = pad_before + size + pad_after;
  const int64_t extent = (taps - 1) * dilation + 1;
  require(extent <= padded, "a window of {} does not fit an input of {}, padding included", extent,
          padded);
  const int64_t whole = (padded - extent) / stride + 1;
  // Ceil mode adds a partial window, unless it would start in the trailing padding.
  const bool partial = ceil_mode && (padded - extent) % stride != 0 && source(whole, 0) < size;
  return whole + (partial ? 1 : 0);
}

Shape pooled_shape(const Call& call, const Shape& x) {
  Shape y = x;
  for (size_t axis = 0; axis < 2; ++axis) {
    const Slide slide(call, axis, x[axis + 2], call.list("kernel")[axis]);
    y[axis + 2] = slide.positions(call.flag("ceil_mode"));
    for (int64_t position = 0; position < y[axis + 2]; ++position) {
      const int64_t before = std::max<int64_t>(0, -slide.source(position, 0));
      const int64_t tap = (before + slide.dilation - 1) / slide.dilation;
      if (tap < slide.taps && slide.inside(slide.source(position, tap))) continue;
      fail("with pads {} a window holds nothing but padding", to_string(call.list("pads")));
    }
  }
  return y;
}

std::vector<AttributeDef> window_attributes(std::vector<AttributeDef> others) {
  others.push_back({"strides", Shape{1, 1}, 1});
  others.push_back({"dilations", Shape{1, 1}, 1});
  others.push_back({"pads", Shape{0, 0, 0, 0}, 0});
  return others;
}

AttributeDef size_attribute(std::string name) {
  return {.name = std::move(name), .value = Shape{1, 1}, .min = 1, .required = true};
}

}  // namespace lockstep
