// Index sets for the references. Fast kernels must not use these: they are judged against them.
#pragma once

#include <utility>
#include <vector>

#include "engine/core/gradient.hpp"
#include "engine/core/op.hpp"

namespace lockstep {

/// As many dimensions as the kernels that walk any shape can take.
void require_walkable(const Shape& shape);

/// The axis, counted from the start. Throws InputError if the shape has no such axis.
size_t axis_in(const Shape& shape, int64_t axis);

/// The shape that both broadcast to, as in NumPy. Throws InputError if there is none.
Shape broadcast(const Shape& a, const Shape& b);
/// The flat index of the element that a tensor of `shape` has at `position` once it is broadcast.
int64_t broadcast_index(const Shape& position, const Shape& shape);
/// Gives an input the gradient of its broadcast form, summed over the axes that were stretched.
void set_unbroadcast(GradientBuilder& g, size_t port, ValueId gradient);

/// Calls visit(flat index, position) for each element, in order.
template <class Visit>
void for_each_position(const Shape& shape, Visit visit) {
  Shape position(shape.size());
  for (int64_t i = 0, count = element_count(shape); i < count; ++i) {
    visit(i, std::as_const(position));
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++position[axis] < shape[axis]) break;
      position[axis] = 0;
    }
  }
}

/// The flat indices of each line along `axis`.
std::vector<std::vector<int64_t>> lines_along(const Shape& shape, size_t axis);

/// For a shape [N, C, ...], the flat indices of each of the C channels.
std::vector<std::vector<int64_t>> channels_of(const Shape& shape);
/// C, for a shape [N, C, ...]. Throws InputError for a shape with no channel axis.
int64_t channel_count(const Shape& shape);

/// The sum of term(i) over the indices.
template <class Term>
Approx sum_over(const std::vector<int64_t>& indices, Term term) {
  std::vector<Approx> terms(indices.size());
  for (size_t k = 0; k < indices.size(); ++k) terms[k] = term(indices[k]);
  return sum(std::move(terms));
}

/// Element `i` of an integer tensor. Throws InputError unless it is in [0, limit).
int64_t index_at(const Tensor& indices, int64_t i, int64_t limit);

/// A window that slides along the height (axis 0) or the width (axis 1) of an image.
struct Slide {
  int64_t size, taps, stride, dilation, pad_before, pad_after;

  Slide(const Call& call, size_t axis, int64_t input_size, int64_t window_taps);
  /// The number of positions. Throws InputError if the window does not fit.
  int64_t positions(bool ceil_mode = false) const;
  int64_t source(int64_t position, int64_t tap) const {
    return position * stride + tap * dilation - pad_before;
  }
  bool inside(int64_t index) const { return index >= 0 && index < size; }
};

/// A pooling call's output for images of shape `x`. Every window must hold part of the image.
Shape pooled_shape(const Call& call, const Shape& x);

/// `strides`, `dilations` and `pads` (top, left, bottom, right), followed by `others`.
std::vector<AttributeDef> window_attributes(std::vector<AttributeDef> others);
/// A height and width that must be given.
AttributeDef size_attribute(std::string name);

}  // namespace lockstep
