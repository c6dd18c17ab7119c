#include "harness/compare/error_map.hpp"

#include <algorithm>
#include <cmath>

namespace lockstep {
namespace {

constexpr int64_t most_cells = 32;

int64_t divide_up(int64_t count, int64_t by) { return (count + by - 1) / by; }

}  // namespace

int64_t ErrorMapper::Axis::cells() const { return divide_up(size, cell); }

int64_t ErrorMapper::Axis::cell_at(int64_t index) const { return index / stride % size / cell; }

double ErrorMapper::Axis::share_of(int64_t position) const {
  return double(std::min(cell, size - position * cell)) / double(size);
}

ErrorMapper::ErrorMapper(const Shape& shape) : shape_(shape) {
  if (element_count(shape) < 2) return;
  const Shape strides = strides_of(shape);
  std::vector<Axis> axes;
  for (int64_t number = 0; number < std::ssize(shape); ++number) {
    const int64_t size = shape[number];
    if (size > 1) axes.push_back({number, size, strides[number], divide_up(size, most_cells)});
  }
  if (axes.size() == 1) axes.insert(axes.begin(), Axis());
  if (axes.size() > 2) grids_.push_back({axes[0], axes[1]});
  grids_.push_back({axes[axes.size() - 2], axes.back()});
  for (Grid& grid : grids_) grid.wrong.resize(grid.rows.cells() * grid.columns.cells());
}

void ErrorMapper::add(int64_t index) {
  if (grids_.empty()) return;
  Grid& last = grids_.back();
  // A whole tensor may be wrong, so most of the dividing is done once for each line.
  if (line_start_ < 0 || index < line_start_ || index >= line_start_ + last.columns.size) {
    line_start_ = index - index % last.columns.size;
    for (Grid& grid : grids_) {
      grid.current =
          grid.rows.cell_at(line_start_) * grid.columns.cells() + grid.columns.cell_at(line_start_);
    }
  }
  if (grids_.size() > 1) ++grids_[0].wrong[grids_[0].current];
  ++last.wrong[last.current + (index - line_start_) / last.columns.cell];
}

ErrorMap ErrorMapper::map() const {
  if (line_start_ < 0) return {};
  ErrorMap map{shape_};
  const auto count = double(element_count(shape_));
  for (size_t i = 0; i < grids_.size(); ++i) {
    const auto& [rows, columns, wrong, current] = grids_[i];
    ErrorMap::View& view = map.views[i];
    for (const Axis& axis : {rows, columns}) {
      if (axis.number < 0) continue;
      view.axes.push_back(axis.number);
      view.cell.push_back(axis.cell);
    }
    for (int64_t row = 0; row < rows.cells(); ++row) {
      std::string& digits = view.rows.emplace_back();
      for (int64_t column = 0; column < columns.cells(); ++column) {
        const double elements = std::round(count * rows.share_of(row) * columns.share_of(column));
        const double ninths = 9 * double(wrong[row * columns.cells() + column]) / elements;
        digits += char('0' + int(std::min(9.0, std::ceil(ninths))));
      }
    }
  }
  return map;
}

}  // namespace lockstep
