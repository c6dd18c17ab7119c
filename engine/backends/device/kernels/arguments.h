// Kernel arguments that are passed by value. C++, CUDA and OpenCL C all read this file, so every
// field is an Index, which has one size and alignment in all three.
#ifndef LOCKSTEP_DEVICE_ARGUMENTS_H
#define LOCKSTEP_DEVICE_ARGUMENTS_H

enum {              // NOLINT(performance-enum-size): C gives an enum no base type
  GROUP_SIZE = 64,  // work items in every group; a power of two
  TILE_SIDE = 8,    // a group as a square
  TILE_REPEAT = 4,  // outputs of a matrix product that a work item keeps along each side
  TILE_DEPTH = 8,   // terms that a group loads at once
};

// A window that slides over images [batch, channels, height, width].
struct Window {
  Index batch, channels, height, width;
  Index filters, out_height, out_width;
  Index kernel_height, kernel_width;
  Index stride_y, stride_x, dilation_y, dilation_x, pad_top, pad_left;
  Index groups;
};

// A tensor seen as [outer, size, inner] around one axis.
struct Axis {
  Index outer, size, inner;
};

// y[rows, columns] = a[rows, depth] b[depth, columns], with each operand's two strides.
struct Product {
  Index rows, columns, depth;
  Index a_row, a_depth, b_depth, b_column;
};

#endif
