// Many Dots at once, in vector lanes and on threads. Each has the bits that the plain loop gives.
#pragma once

#include <functional>
#include <span>

#include "engine/oracle/lanes.hpp"

namespace lockstep {

struct DotGrid {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  /// Empty, or for each column a term that comes before the products.
  std::span<const double> bias;
  /// Only the totals are needed, so the Dots may claim to be exact.
  bool values_only = false;

  /// A guess, for sharing out work.
  double nanoseconds() const {
    const double sums = double(rows) * double(columns);
    return double(depth) * (sums * (values_only ? 0.06 : 0.2) + double(rows + columns)) + 6 * sums;
  }
};

/// What `for_each_dot` needs of its functions, for a panel of lines at a time.
struct PanelAccess {
  using Fill = std::function<void(double* panel, int64_t first, int64_t lines)>;
  /// Entry (r, l) of `sums` is that of row i + r and column j + l, or the other way round.
  struct Tile {
    int64_t i, j, rows, columns;
    bool transposed;
    double count;
    Lanes<DotLanes> sums{};

    Dot at(int64_t r, int64_t c) const {
      return transposed ? sums[c].get(r, count) : sums[r].get(c, count);
    }
  };

  Fill rows;
  Fill columns;
  std::function<void(const Tile&)> store;
};

void for_each_tile(const DotGrid& grid, const PanelAccess& access);

/// For each row i and column j, calls store(i, j, dot) with the Dot of bias[j] and then of
/// a(i, k) b(k, j) for each k in turn. The functions are called from several threads.
template <class A, class B, class Store>
void for_each_dot(const DotGrid& grid, const A& a, const B& b, const Store& store) {
  // So few sums would leave most lanes empty.
  if (grid.rows * grid.columns < 4) {
    for (int64_t i = 0; i < grid.rows; ++i) {
      for (int64_t j = 0; j < grid.columns; ++j) {
        Dot dot;
        if (!grid.bias.empty()) dot.add(grid.bias[j]);
        for (int64_t k = 0; k < grid.depth; ++k) dot.add(a(i, k) * b(k, j));
        store(i, j, dot);
      }
    }
    return;
  }
  const auto fill_rows = [&](double* panel, int64_t first, int64_t lines) {
    fill_panel(panel, first, lines, grid.depth, a);
  };
  const auto fill_columns = [&](double* panel, int64_t first, int64_t lines) {
    fill_panel(panel, first, lines, grid.depth, [&](int64_t j, int64_t k) { return b(k, j); });
  };
  const auto store_tile = [&](const PanelAccess::Tile& tile) {
    for (int64_t r = 0; r < tile.rows; ++r) {
      for (int64_t c = 0; c < tile.columns; ++c) {
        const Dot dot = tile.at(r, c);
        store(tile.i + r, tile.j + c, grid.values_only ? Dot{.total = dot.total} : dot);
      }
    }
  };
  for_each_tile(grid, {std::ref(fill_rows), std::ref(fill_columns), std::ref(store_tile)});
}

}  // namespace lockstep
