// Each output element is gathered by one work item or one group, so nothing needs an atomic.

// `bias` may be null.
KERNEL conv2d(GLOBAL const Real* x, GLOBAL const Real* w, GLOBAL const Real* bias, GLOBAL Real* y,
              struct Window g) {
  const Index depth = g.channels / g.groups;
  const Index plane = g.out_height * g.out_width;
  FOR_EACH_ITEM (i, g.batch * g.filters * plane) {
    const Index image = i / plane / g.filters;
    const Index filter = i / plane % g.filters;
    const Index top = i % plane / g.out_width * g.stride_y - g.pad_top;
    const Index left = i % g.out_width * g.stride_x - g.pad_left;
    const Index first = image * g.channels + filter / (g.filters / g.groups) * depth;
    float total = 0.0f;
    for (Index c = 0; c < depth; ++c) {
      for (Index p = 0; p < g.kernel_height; ++p) {
        const Index row = top + p * g.dilation_y;
        if (row < 0 || row >= g.height) continue;
        const Index x_row = ((first + c) * g.height + row) * g.width;
        const Index w_row = ((filter * depth + c) * g.kernel_height + p) * g.kernel_width;
        for (Index q = 0; q < g.kernel_width; ++q) {
          const Index column = left + q * g.dilation_x;
          if (column >= 0 && column < g.width) total += get(x, x_row + column) * get(w, w_row + q);
        }
      }
    }
    put(y, i, total + (bias ? get(bias, filter) : 0.0f));
  }
}

KERNEL conv2d_grad_input(GLOBAL const Real* w, GLOBAL const Real* dy, GLOBAL Real* dx,
                         struct Window g) {
  const Index depth = g.channels / g.groups;
  const Index filters = g.filters / g.groups;
  const Index taps = g.kernel_height * g.kernel_width;
  const Index plane = g.height * g.width;
  FOR_EACH_ITEM (i, g.batch * g.channels * plane) {
    const Index image = i / plane / g.channels;
    const Index channel = i / plane % g.channels;
    const Index first = channel / depth * filters;
    float total = 0.0f;
    for (Index p = 0; p < g.kernel_height; ++p) {
      const Index row = window_reaching(i % plane / g.width + g.pad_top - p * g.dilation_y,
                                        g.stride_y, g.out_height);
      for (Index q = 0; row >= 0 && q < g.kernel_width; ++q) {
        const Index column =
            window_reaching(i % g.width + g.pad_left - q * g.dilation_x, g.stride_x, g.out_width);
        if (column < 0) continue;
        const Index tap = channel % depth * taps + p * g.kernel_width + q;
        for (Index filter = first; filter < first + filters; ++filter) {
          total +=
              get(w, filter * depth * taps + tap) *
              get(dy, ((image * g.filters + filter) * g.out_height + row) * g.out_width + column);
        }
      }
    }
    put(dx, i, total);
  }
}

// One weight, and where it meets x in the first window.
struct Tap {
  Index filter, channel, top, left;
};

FUNCTION struct Tap tap_of(struct Window g, Index i) {
  const Index depth = g.channels / g.groups;
  const Index taps = g.kernel_height * g.kernel_width;
  const Index filter = i / taps / depth;
  const struct Tap tap = {filter, filter / (g.filters / g.groups) * depth + i / taps % depth,
                          i % taps / g.kernel_width * g.dilation_y - g.pad_top,
                          i % g.kernel_width * g.dilation_x - g.pad_left};
  return tap;
}

// What one row of dy adds to a weight's gradient.
FUNCTION float weight_terms(GLOBAL const Real* x, GLOBAL const Real* dy, struct Window g,
                            struct Tap tap, Index image, Index out_row) {
  const Index row = tap.top + out_row * g.stride_y;
  if (row < 0 || row >= g.height) return 0.0f;
  const Index x_row = ((image * g.channels + tap.channel) * g.height + row) * g.width;
  const Index dy_row = ((image * g.filters + tap.filter) * g.out_height + out_row) * g.out_width;
  float total = 0.0f;
  for (Index j = 0; j < g.out_width; ++j) {
    const Index column = tap.left + j * g.stride_x;
    if (column >= 0 && column < g.width) total += get(x, x_row + column) * get(dy, dy_row + j);
  }
  return total;
}

// Where a weight has many terms, a whole group adds up each.
KERNEL conv2d_grad_weight(GLOBAL const Real* x, GLOBAL const Real* dy, GLOBAL Real* dw,
                          struct Window g) {
  SHARED float scratch[GROUP_SIZE];
  FOR_EACH_GROUP (i, g.filters * (g.channels / g.groups) * g.kernel_height * g.kernel_width) {
    const struct Tap tap = tap_of(g, i);
    float total = 0.0f;
    FOR_EACH_IN_GROUP (line, g.batch * g.out_height) {
      total += weight_terms(x, dy, g, tap, line / g.out_height, line % g.out_height);
    }
    total = group_sum(scratch, total);
    if (ITEM_IN_GROUP == 0) put(dw, i, total);
  }
}

KERNEL conv2d_grad_weight_serial(GLOBAL const Real* x, GLOBAL const Real* dy, GLOBAL Real* dw,
                                 struct Window g) {
  FOR_EACH_ITEM (i, g.filters * (g.channels / g.groups) * g.kernel_height * g.kernel_width) {
    const struct Tap tap = tap_of(g, i);
    float total = 0.0f;
    for (Index image = 0; image < g.batch; ++image) {
      for (Index row = 0; row < g.out_height; ++row) {
        total += weight_terms(x, dy, g, tap, image, row);
      }
    }
    put(dw, i, total);
  }
}
