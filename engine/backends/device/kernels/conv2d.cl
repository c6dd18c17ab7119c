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

// A weight has few siblings and many terms, so a whole group adds up each.
KERNEL conv2d_grad_weight(GLOBAL const Real* x, GLOBAL const Real* dy, GLOBAL Real* dw,
                          struct Window g) {
  SHARED float scratch[GROUP_SIZE];
  const Index depth = g.channels / g.groups;
  const Index taps = g.kernel_height * g.kernel_width;
  FOR_EACH_GROUP (i, g.filters * depth * taps) {
    const Index filter = i / taps / depth;
    const Index channel = filter / (g.filters / g.groups) * depth + i / taps % depth;
    const Index top = i % taps / g.kernel_width * g.dilation_y - g.pad_top;
    const Index left = i % g.kernel_width * g.dilation_x - g.pad_left;
    float total = 0.0f;
    FOR_EACH_IN_GROUP (line, g.batch * g.out_height) {
      const Index image = line / g.out_height;
      const Index out_row = line % g.out_height;
      const Index row = top + out_row * g.stride_y;
      if (row < 0 || row >= g.height) continue;
      const Index x_row = ((image * g.channels + channel) * g.height + row) * g.width;
      const Index dy_row = ((image * g.filters + filter) * g.out_height + out_row) * g.out_width;
      for (Index j = 0; j < g.out_width; ++j) {
        const Index column = left + j * g.stride_x;
        if (column >= 0 && column < g.width) total += get(x, x_row + column) * get(dy, dy_row + j);
      }
    }
    total = group_sum(scratch, total);
    if (ITEM_IN_GROUP == 0) put(dw, i, total);
  }
}
