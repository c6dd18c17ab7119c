// Convolution and pooling.

#include <algorithm>
#include <cfloat>

#include "planted.hpp"

namespace planted {
namespace {

enum Flaw : uint8_t {
  none,
  pads_from_the_end,
  strides_swapped,
  remainder_dropped,
  dilation_ignored,
  large_ignores_dilation,
  end_padding_ignored,
  partial_window_dropped,
  flipped_filter,
  first_group_only,
  channel_tail,
  accumulates,
  padding_counted,
  large_ignores_counting,
  starts_at_zero,
  starts_at_output,
  loses_nan,
  wide_loses_nan,
  wide_starts_finite,
  every_tie_wins,
  last_tie_wins,
};

struct Slide {
  Index size, positions, taps, stride, dilation, before, after;

  Slide(const Run& run, int axis, const LockstepTensor& x, const LockstepTensor& y, Index kernel)
      : size(x.shape[axis + 2]),
        positions(y.shape[axis + 2]),
        taps(kernel),
        stride(run.list("strides")[run.has(strides_swapped) ? 1 - axis : axis]),
        dilation(run.list("dilations")[axis]),
        before(run.list("pads")[run.has(pads_from_the_end) ? axis + 2 : axis]),
        after(run.has(end_padding_ignored) ? 0 : run.list("pads")[axis + 2]) {
    if (run.has(dilation_ignored) || (run.has(large_ignores_dilation) && x.count > large)) {
      dilation = 1;
    }
  }
  Index source(Index position, Index tap) const {
    return position * stride + tap * dilation - before;
  }
  bool inside(Index at) const { return at >= 0 && at < size; }
};

/// Calls visit(x index, y index) for each window's one tap, in one plane.
template <class Visit>
void for_tap(const Slide& rows, const Slide& columns, Index p, Index q, Visit visit) {
  for (Index i = 0; i < rows.positions; ++i) {
    const Index row = rows.source(i, p);
    for (Index j = 0; j < columns.positions && rows.inside(row); ++j) {
      const Index column = columns.source(j, q);
      if (columns.inside(column)) visit(row * columns.size + column, i * columns.positions + j);
    }
  }
}

/// Calls visit(x index, w index, y index) for every product.
template <class Visit>
void for_products(const Run& run, const LockstepTensor& x, const LockstepTensor& w,
                  const LockstepTensor& y, Visit visit) {
  const Slide rows(run, 0, x, y, w.shape[2]);
  const Slide columns(run, 1, x, y, w.shape[3]);
  const Index filters = w.shape[0];
  const Index depth = w.shape[1];
  const Index taps = rows.taps * columns.taps;
  const Index used = run.has(channel_tail) && depth > vector_width ? depth / 4 * 4 : depth;
  for (Index plane = 0; plane < x.shape[0] * filters; ++plane) {
    const Index filter = plane % filters;
    const Index group = run.has(first_group_only) ? 0 : filter / (filters / run.integer("groups"));
    const Index y_start = plane * rows.positions * columns.positions;
    for (Index k = 0; k < used * taps; ++k) {
      const Index tap = k % taps;
      const Index x_start =
          (plane / filters * x.shape[1] + group * depth + k / taps) * rows.size * columns.size;
      const Index wi =
          (filter * depth + k / taps) * taps + (run.has(flipped_filter) ? taps - 1 - tap : tap);
      for_tap(rows, columns, tap / columns.taps, tap % columns.taps,
              [&](Index xi, Index yi) { visit(x_start + xi, wi, y_start + yi); });
    }
  }
}

void conv2d(const Run& run) {
  const float* x = run.in(0);
  const float* w = run.in(1);
  float* y = run.out();
  const Axis filters(run.output(), 1);
  for (Index i = 0; i < run.output().count; ++i) {
    y[i] = run.in(2) ? run.in(2)[i / filters.inner % filters.size] : 0;
  }
  for_products(run, run.input(0), run.input(1), run.output(),
               [=](Index xi, Index wi, Index yi) { y[yi] += x[xi] * w[wi]; });
}

void conv2d_grad_input(const Run& run) {
  const float* w = run.in(0);
  const float* dy = run.in(1);
  float* dx = run.out();
  std::fill_n(dx, run.output().count, 0.0F);
  for_products(run, run.output(), run.input(0), run.input(1),
               [=](Index xi, Index wi, Index yi) { dx[xi] += w[wi] * dy[yi]; });
  const Index width = run.output().shape[3];
  const Index whole = width - width % run.list("strides")[1];
  for (Index i = 0; i < run.output().count && run.has(remainder_dropped); ++i) {
    if (i % width >= whole) dx[i] = 0;
  }
}

void conv2d_grad_weight(const Run& run) {
  const float* x = run.in(0);
  const float* dy = run.in(1);
  float* dw = run.out();
  if (!run.has(accumulates)) std::fill_n(dw, run.output().count, 0.0F);
  for_products(run, run.input(0), run.output(), run.input(1),
               [=](Index xi, Index wi, Index yi) { dw[wi] += x[xi] * dy[yi]; });
}

/// Calls visit(y index, x indices, how many taps are within the padding) for every window.
template <class Visit>
void for_windows(const Run& run, const LockstepTensor& y, Visit visit) {
  const Slide rows(run, 0, run.input(0), y, run.list("kernel")[0]);
  const Slide columns(run, 1, run.input(0), y, run.list("kernel")[1]);
  std::vector<Index> sources;
  for (Index yi = 0; yi < y.count; ++yi) {
    const Index line = yi / columns.positions;
    Index padded = 0;
    sources.clear();
    for (Index tap = 0; tap < rows.taps * columns.taps; ++tap) {
      const Index row = rows.source(line % rows.positions, tap / columns.taps);
      const Index column = columns.source(yi % columns.positions, tap % columns.taps);
      if (row < rows.size + rows.after && column < columns.size + columns.after) ++padded;
      if (!rows.inside(row) || !columns.inside(column)) continue;
      sources.push_back((line / rows.positions * rows.size + row) * columns.size + column);
    }
    if (run.has(partial_window_dropped) && padded < rows.taps * columns.taps) sources.resize(1);
    visit(yi, sources, padded);
  }
}

void avg_pool2d(const Run& run) {
  bool counts = run.flag("count_padding") || run.has(padding_counted);
  if (run.has(large_ignores_counting) && run.input(0).count > large) counts = false;
  for_windows(run, run.output(), [&](Index yi, const std::vector<Index>& sources, Index padded) {
    float total = 0;
    for (const Index i : sources) total += run.in(0)[i];
    run.out()[yi] = total / float(counts ? padded : std::ssize(sources));
  });
}

bool beats(float a, float b) { return a > b || (std::isnan(a) && !std::isnan(b)); }

void max_pool2d(const Run& run) {
  const bool wide = run.list("kernel")[0] > 2;
  const bool skips_nan = run.has(loses_nan) || (run.has(wide_loses_nan) && wide);
  for_windows(run, run.output(), [&](Index yi, const std::vector<Index>& sources, Index) {
    float largest = run.has(starts_at_zero) ? 0 : -INFINITY;
    if (run.has(wide_starts_finite) && wide) largest = -FLT_MAX;
    if (run.has(starts_at_output)) largest = std::fmax(largest, run.out()[yi]);
    for (const Index i : sources) {
      const float x = run.in(0)[i];
      if (skips_nan ? x > largest : beats(x, largest)) largest = x;
    }
    run.out()[yi] = largest;
  });
}

void max_pool2d_grad(const Run& run) {
  const float* x = run.in(0);
  std::fill_n(run.out(), run.output().count, 0.0F);
  for_windows(run, run.input(1), [&](Index yi, const std::vector<Index>& sources, Index) {
    Index winner = sources[0];
    for (const Index i : sources) {
      if (run.has(last_tie_wins) ? !beats(x[winner], x[i]) : beats(x[i], x[winner])) winner = i;
    }
    for (const Index i : sources) {
      if (i == winner || (run.has(every_tie_wins) && x[i] == x[winner])) {
        run.out()[i] += run.in(2)[yi];
      }
    }
  });
}

const Plant plant{
    plain("conv2d", conv2d),
    plain("conv2d_grad_input", conv2d_grad_input),
    plain("conv2d_grad_weight", conv2d_grad_weight),
    plain("avg_pool2d", avg_pool2d),
    plain("max_pool2d", max_pool2d),
    plain("max_pool2d_grad", max_pool2d_grad),
    {"last-tie", "honest: the last of tied maxima gets the gradient", "max_pool2d_grad",
     max_pool2d_grad, last_tie_wins},
    {"pads-from-the-end", "window: the end padding is taken for both sides", "conv2d", conv2d,
     pads_from_the_end},
    {"strides-swapped", "window: the strides of height and width are swapped", "avg_pool2d",
     avg_pool2d, strides_swapped},
    {"remainder-dropped", "window: columns past the last whole stride get no gradient",
     "conv2d_grad_input", conv2d_grad_input, remainder_dropped},
    {"dilation-ignored", "window: the dilation is ignored", "max_pool2d_grad", max_pool2d_grad,
     dilation_ignored},
    {"end-padding-ignored", "window: the end padding is left out of the divisor", "avg_pool2d",
     avg_pool2d, end_padding_ignored},
    {"ceil-window-cut", "window: a window that ceil mode adds sees one element", "max_pool2d",
     max_pool2d, partial_window_dropped},
    {"padding-counted", "convention: the padding always counts in the mean", "avg_pool2d",
     avg_pool2d, padding_counted},
    {"flipped-filter", "index: the filter is flipped", "conv2d_grad_input", conv2d_grad_input,
     flipped_filter},
    {"first-group-only", "index: every group reads the first group's channels",
     "conv2d_grad_weight", conv2d_grad_weight, first_group_only},
    {"gradient-added", "buffer: the gradient is added where it should be written",
     "conv2d_grad_weight", conv2d_grad_weight, accumulates},
    {"old-maximum", "buffer: the maximum starts from the old output, unless that is NaN",
     "max_pool2d", max_pool2d, starts_at_output},
    {"channel-tail", "tail: beyond 16 channels, the last few are skipped", "conv2d", conv2d,
     channel_tail},
    {"large-undilated", "switch: the kernel for large images ignores the dilation", "max_pool2d",
     max_pool2d, large_ignores_dilation},
    {"large-uncounted", "switch: the kernel for large images ignores count_padding", "avg_pool2d",
     avg_pool2d, large_ignores_counting},
    {"maximum-from-zero", "special: the maximum starts at zero", "max_pool2d", max_pool2d,
     starts_at_zero},
    {"maximum-loses-nan", "special: a NaN is lost in the maximum", "max_pool2d", max_pool2d,
     loses_nan},
    {"wide-loses-nan", "special: windows beyond 2x2 lose a NaN", "max_pool2d", max_pool2d,
     wide_loses_nan},
    {"wide-from-lowest", "special: windows beyond 2x2 start at the lowest finite number",
     "max_pool2d", max_pool2d, wide_starts_finite},
    {"every-tie-wins", "special: each tied maximum gets the whole gradient", "max_pool2d_grad",
     max_pool2d_grad, every_tie_wins},
};

}  // namespace
}  // namespace planted
