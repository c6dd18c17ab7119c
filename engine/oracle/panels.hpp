#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

namespace lockstep {

/// How many sums go side by side. It is the same at every vector width.
constexpr int64_t panel_width = 8;

inline int64_t panels_for(int64_t lines) { return (lines + panel_width - 1) / panel_width; }

/// Sets panel[k][l] to element(first + l, k) for each l below `lines`, and to 0 beyond.
template <class T, class Element>
void fill_panel(T* panel, int64_t first, int64_t lines, int64_t depth, const Element& element) {
  if (lines >= panel_width) {
    for (int64_t k = 0; k < depth; ++k, panel += panel_width) {
#pragma GCC unroll 8
      for (int64_t l = 0; l < panel_width; ++l) panel[l] = element(first + l, k);
    }
    return;
  }
  std::fill_n(panel, depth * panel_width, T{});
  for (int64_t l = 0; l < lines; ++l) {
    for (int64_t k = 0; k < depth; ++k) panel[k * panel_width + l] = element(first + l, k);
  }
}

/// A matrix of `lines` by `depth`, stored so that one vector holds element k of several lines.
template <class T>
class Panels {
 public:
  Panels() = default;
  /// Not yet filled.
  Panels(int64_t lines, int64_t depth)
      : depth_(depth),
        elements_(std::make_unique_for_overwrite<T[]>(panels_for(lines) * panel_width * depth)) {}
  template <class Element>
  Panels(int64_t lines, int64_t depth, const Element& element) : Panels(lines, depth) {
    for (int64_t first = 0; first < lines; first += panel_width) {
      fill_panel(at(first / panel_width), first, lines - first, depth, element);
    }
  }

  /// From one panel to the next.
  int64_t stride() const { return depth_ * panel_width; }
  T* at(int64_t panel, int64_t k = 0) const {
    return elements_.get() + panel * stride() + k * panel_width;
  }

 private:
  int64_t depth_ = 0;
  std::unique_ptr<T[]> elements_;
};

}  // namespace lockstep
