// Where in a tensor the wrong elements lie, in bounded space. docs/reports.md describes its JSON.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "engine/core/tensor.hpp"

namespace lockstep {

struct ErrorMap {
  /// A grid over one or two axes. Each cell spans all of the other axes.
  struct View {
    Shape axes;
    Shape cell;  ///< How many positions a cell covers on each of those.
    /// A digit for each cell: the ninths of it that are wrong, rounded up. Empty if unused.
    std::vector<std::string> rows;
  };

  Shape shape;  ///< Empty if there is no map.
  /// The first two axes and the last two, of those that are longer than 1.
  std::array<View, 2> views;
};

/// Counts every wrong element, since a regular sample would fall in step with a border or a stride.
class ErrorMapper {
 public:
  explicit ErrorMapper(const Shape& shape);

  /// `index` is flat and row-major.
  void add(int64_t index);
  ErrorMap map() const;

 private:
  struct Axis {
    int64_t number = -1;  ///< -1 stands in for the rows of a tensor that has only one axis.
    int64_t size = 1;
    int64_t stride = 1;
    int64_t cell = 1;

    int64_t cells() const;
    int64_t cell_at(int64_t index) const;
    double share_of(int64_t position) const;
  };
  struct Grid {
    Axis rows;
    Axis columns;
    std::vector<int64_t> wrong;
    int64_t current = 0;  ///< The cell that the current line starts in.
  };

  Shape shape_;
  std::vector<Grid> grids_;
  int64_t line_start_ = -1;  ///< Of the run along the last axis that was added to last.
};

}  // namespace lockstep
