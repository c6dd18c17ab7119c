// Where a bin starts, or with `end` where it ends. box[0] and box[2] are the region's own edges.
FUNCTION Index bin_edge(GLOBAL const int* box, float scale, Index bin, Index bins, Index limit,
                        int end) {
  const Index first = (Index)round((float)box[0] * scale);
  const Index last = (Index)round((float)box[2] * scale);
  const Index size = last < first ? 1 : last - first + 1;
  const Index edge = first + (end ? (bin + 1) * size + bins - 1 : bin * size) / bins;
  return edge < 0 ? 0 : edge > limit ? limit : edge;
}

// The position in its plane of a bin's first maximum, or -1 if the bin is empty.
FUNCTION Index bin_winner(GLOBAL const Real* plane, GLOBAL const int* box, struct Regions g,
                          float scale, Index i, Index j) {
  const Index bottom = bin_edge(box + 1, scale, i, g.bin_rows, g.height, 1);
  const Index left = bin_edge(box, scale, j, g.bin_columns, g.width, 0);
  const Index right = bin_edge(box, scale, j, g.bin_columns, g.width, 1);
  Index winner = -1;
  for (Index row = bin_edge(box + 1, scale, i, g.bin_rows, g.height, 0); row < bottom; ++row) {
    for (Index at = row * g.width + left; at < row * g.width + right; ++at) {
      if (winner < 0 || beats(get(plane, at), get(plane, winner))) winner = at;
    }
  }
  return winner;
}

KERNEL roi_max_pool(GLOBAL const Real* x, GLOBAL const int* boxes, GLOBAL Real* y, struct Regions g,
                    float scale) {
  const Index bins = g.bin_rows * g.bin_columns;
  FOR_EACH_ITEM (at, g.batch * g.regions * g.channels * bins) {
    const Index region = at / bins / g.channels;
    GLOBAL const Real* plane =
        x + (region / g.regions * g.channels + at / bins % g.channels) * g.height * g.width;
    const Index winner = bin_winner(plane, boxes + 4 * region, g, scale, at % bins / g.bin_columns,
                                    at % g.bin_columns);
    put(y, at, winner < 0 ? 0.0f : get(plane, winner));
  }
}

// A work item owns one plane and adds its bins in order, so overlapping regions need no atomic.
KERNEL roi_max_pool_grad(GLOBAL const Real* x, GLOBAL const int* boxes, GLOBAL const Real* dy,
                         GLOBAL float* sums, struct Regions g, float scale) {
  const Index area = g.height * g.width;
  const Index bins = g.bin_rows * g.bin_columns;
  FOR_EACH_ITEM (plane, g.batch * g.channels) {
    for (Index at = 0; at < area; ++at) sums[plane * area + at] = 0.0f;
    for (Index k = 0; k < g.regions * bins; ++k) {
      const Index region = plane / g.channels * g.regions + k / bins;
      const Index winner = bin_winner(x + plane * area, boxes + 4 * region, g, scale,
                                      k % bins / g.bin_columns, k % g.bin_columns);
      if (winner < 0) continue;
      sums[plane * area + winner] +=
          get(dy, (region * g.channels + plane % g.channels) * bins + k % bins);
    }
  }
}
