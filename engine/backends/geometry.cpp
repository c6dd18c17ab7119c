#include "engine/backends/geometry.hpp"

namespace lockstep {

Window window_of(const Call& call) {
  const bool pooling = call.op.starts_with("max_pool2d");
  const bool forward = call.op == "conv2d" || call.op == "max_pool2d";
  const Shape& result = call.outputs[0].shape;
  const Shape& x = call.op == "conv2d_grad_input" ? result : call.shape(0);
  const Shape& y = forward ? result : call.shape(1);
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
          .groups = pooling ? x[1] : call.integer("groups")};
}

Product product_of(const Call& call) {
  const bool linear = call.op == "linear";
  const bool transpose_a = !linear && call.flag("transpose_a");
  const bool transpose_b = linear || call.flag("transpose_b");
  const Index rows = call.outputs[0].shape[0];
  const Index columns = call.outputs[0].shape[1];
  const Index depth = call.shape(0)[transpose_a ? 0 : 1];
  return {.rows = rows,
          .columns = columns,
          .depth = depth,
          .a_row = transpose_a ? 1 : depth,
          .a_depth = transpose_a ? rows : 1,
          .b_depth = transpose_b ? 1 : columns,
          .b_column = transpose_b ? depth : 1};
}

Axis around_axis(const Shape& shape, int64_t axis) {
  if (axis < 0) axis += std::ssize(shape);
  Axis result{1, shape[axis], 1};
  for (int64_t i = 0; i < axis; ++i) result.outer *= shape[i];
  for (int64_t i = axis + 1; i < std::ssize(shape); ++i) result.inner *= shape[i];
  return result;
}

}  // namespace lockstep
