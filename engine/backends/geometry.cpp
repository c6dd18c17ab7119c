#include "engine/backends/geometry.hpp"

#include <algorithm>

namespace lockstep {

Window window_of(const Call& call) {
  const bool pooling = !call.op.starts_with("conv2d");
  const bool forward = call.op.ends_with("2d");
  const Shape& result = call.outputs[0].shape;
  const Shape& x = call.attributes.contains("image") ? result : call.shape(0);
  const Shape& y = forward ? result : call.inputs.back().shape;
  Shape kernel;
  if (call.attributes.contains("kernel")) {
    kernel = call.list("kernel");
  } else {
    const Shape& w = call.shape(forward ? 1 : 0);
    kernel = {w[2], w[3]};
  }
  return {.batch = x[0],
          .channels = x[1],
          .height = x[2],
          .width = x[3],
          .filters = y[1],
          .out_height = y[2],
          .out_width = y[3],
          .kernel_height = kernel[0],
          .kernel_width = kernel[1],
          .stride_y = call.list("strides")[0],
          .stride_x = call.list("strides")[1],
          .dilation_y = call.list("dilations")[0],
          .dilation_x = call.list("dilations")[1],
          .pad_top = call.list("pads")[0],
          .pad_left = call.list("pads")[1],
          .pad_bottom = call.list("pads")[2],
          .pad_right = call.list("pads")[3],
          .groups = pooling ? x[1] : call.integer("groups")};
}

Product product_of(const Call& call) {
  const bool linear = call.op == "linear";
  const bool transpose_a = !linear && call.flag("transpose_a");
  const bool transpose_b = linear || call.flag("transpose_b");
  const Index rows = call.outputs[0].shape.rbegin()[1];
  const Index columns = call.outputs[0].shape.back();
  const Index depth = call.shape(0).rbegin()[transpose_a ? 1 : 0];
  return {.rows = rows,
          .columns = columns,
          .depth = depth,
          .a_row = transpose_a ? 1 : depth,
          .a_depth = transpose_a ? rows : 1,
          .b_depth = transpose_b ? 1 : columns,
          .b_column = transpose_b ? depth : 1,
          .y_row = columns};
}

Walk stack_of(const Call& call, size_t operand) {
  const Shape& own = call.shape(operand);
  const Shape& y = call.outputs[0].shape;
  return broadcast_walk({own.begin(), own.end() - 2}, {y.begin(), y.end() - 2},
                        own.rbegin()[1] * own.back());
}

Index tiles_of(const Product& product) {
  constexpr Index tile = Index{TILE_SIDE} * TILE_REPEAT;
  return ceil_div(product.rows, tile) * ceil_div(product.columns, tile);
}

// The stride along a size of 1 is never used, but a BLAS still wants it to be large enough.
BlasLayout layout_of_a(const Product& p) {
  if (p.a_depth == 1) return {std::max(p.a_row, p.depth), false};
  return {p.a_depth, true};
}

BlasLayout layout_of_b(const Product& p) {
  if (p.b_column == 1) return {std::max(p.b_depth, p.columns), false};
  return {p.b_column, true};
}

Axis around_axis(const Shape& shape, int64_t axis) {
  if (axis < 0) axis += std::ssize(shape);
  Axis result{1, shape[axis], 1};
  for (int64_t i = 0; i < axis; ++i) result.outer *= shape[i];
  for (int64_t i = axis + 1; i < std::ssize(shape); ++i) result.inner *= shape[i];
  return result;
}

Shape reduced_with_axes_kept(const Call& call) {
  Shape y = call.list("axes").empty() ? Shape(call.shape(0).size(), 1) : call.shape(0);
  for (const Index axis : call.list("axes")) y[from_start(axis, y)] = 1;
  return y;
}

}  // namespace lockstep
