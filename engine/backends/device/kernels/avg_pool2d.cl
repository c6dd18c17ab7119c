// How many of a window's taps, which start at `first`, lie in [low, high).
FUNCTION Index taps_within(Index first, Index taps, Index dilation, Index low, Index high) {
  Index count = 0;
  for (Index at = first; at < first + taps * dilation; at += dilation) {
    count += at >= low && at < high;
  }
  return count;
}

FUNCTION float window_divisor(struct Window g, Index i, Index j, Index count_padding) {
  return (float)(taps_within(i * g.stride_y - g.pad_top, g.kernel_height, g.dilation_y,
                             -count_padding * g.pad_top, g.height + count_padding * g.pad_bottom) *
                 taps_within(j * g.stride_x - g.pad_left, g.kernel_width, g.dilation_x,
                             -count_padding * g.pad_left, g.width + count_padding * g.pad_right));
}

KERNEL avg_pool2d(GLOBAL const Real* x, GLOBAL Real* y, struct Window g, Index count_padding) {
  const Index windows = g.out_height * g.out_width;
  FOR_EACH_ITEM (at, g.batch * g.channels * windows) {
    const Index i = at % windows / g.out_width;
    const Index j = at % g.out_width;
    float total = 0.0f;
    for (Index p = 0; p < g.kernel_height; ++p) {
      const Index row = i * g.stride_y - g.pad_top + p * g.dilation_y;
      for (Index q = 0; q < g.kernel_width; ++q) {
        const Index column = j * g.stride_x - g.pad_left + q * g.dilation_x;
        if (row < 0 || row >= g.height || column < 0 || column >= g.width) continue;
        total += get(x, (at / windows * g.height + row) * g.width + column);
      }
    }
    put(y, at, total / window_divisor(g, i, j, count_padding));
  }
}

KERNEL avg_pool2d_grad(GLOBAL const Real* dy, GLOBAL Real* dx, struct Window g,
                       Index count_padding) {
  const Index area = g.height * g.width;
  FOR_EACH_ITEM (at, g.batch * g.channels * area) {
    float total = 0.0f;
    for (Index p = 0; p < g.kernel_height; ++p) {
      const Index i = window_reaching(at % area / g.width + g.pad_top - p * g.dilation_y,
                                      g.stride_y, g.out_height);
      for (Index q = 0; i >= 0 && q < g.kernel_width; ++q) {
        const Index j =
            window_reaching(at % g.width + g.pad_left - q * g.dilation_x, g.stride_x, g.out_width);
        if (j < 0) continue;
        total += get(dy, (at / area * g.out_height + i) * g.out_width + j) /
                 window_divisor(g, i, j, count_padding);
      }
    }
    put(dx, at, total);
  }
}
