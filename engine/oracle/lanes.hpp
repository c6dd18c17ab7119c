// The oracle's inner loops. Each lane is one sum, and takes the same steps in the same order as
// the plain Dot, NoisyDot or sum(), so no bit depends on the vector width.
#pragma once

#include <array>
#include <span>

#include "engine/oracle/noisy.hpp"
#include "engine/oracle/panels.hpp"

namespace lockstep {

template <class T>
using Lanes = std::array<T, panel_width>;

/// Dots side by side. Their common count of terms is kept apart.
struct DotLanes {
  Lanes<double> total, squares, magnitude, partial_squares, nonzero;

  Dot get(int64_t l, double count) const {
    return {total[l], squares[l], magnitude[l], partial_squares[l], count, nonzero[l]};
  }
  void set(int64_t l, const Dot& dot) {
    total[l] = dot.total;
    squares[l] = dot.squares;
    magnitude[l] = dot.magnitude;
    partial_squares[l] = dot.partial_squares;
    nonzero[l] = dot.nonzero;
  }
};

struct DrawLanes {
  std::array<Lanes<float>, Draws::count> errors;

  Draws get(int64_t l) const {
    Draws draws;
    for (size_t d = 0; d < Draws::count; ++d) draws.errors[d] = errors[d][l];
    return draws;
  }
  void set(int64_t l, const Draws& draws) {
    for (size_t d = 0; d < Draws::count; ++d) errors[d][l] = draws.errors[d];
  }
};

/// `x` times a factor for each sum.
struct NoisyTerm {
  Noisy x;
  const double* factors;   ///< Those of the first panel.
  const DrawLanes* draws;  ///< Theirs, or null if they are exact.
  int64_t stride;          ///< Between the factors of one panel and the next.
  bool exact;              ///< Neither has an error to pass on.
};

/// Errors, and the values that they are errors of, in units of their scales. An element that is
/// exact and equal has zeros. Any other that is exact, or not finite, has NaN.
struct Standardised {
  static constexpr int64_t size = 128;
  std::array<double, size> z, w;
  std::array<double, size> rounds;  ///< 1 if it has a scale, and else 0.
};

/// What turns an Approx into a scale, and how the actual values were stored.
struct ScaleRule {
  double roundoff;
  bool all_exact;
  bool worst_case;  ///< The bound counts, and not the variance.
  double floor;     ///< Is added to each scale.
  int precision;
  int min_exponent;
};

struct LaneLoops {
  /// sums[r] gets a[k][r] b[k][lane] for each k, for each r below `rows`. Both are panels.
  void (*dots)(const double* a, int64_t rows, const double* b, int64_t depth, DotLanes* sums);
  /// The same, but only `total` is set.
  void (*totals)(const double* a, int64_t rows, const double* b, int64_t depth, DotLanes* sums);
  /// Adds the terms to the sums of one panel, as NoisyDot::add(x, factor) does.
  void (*noisy_dots)(std::span<const NoisyTerm> terms, int64_t panel, DotLanes& sums,
                     DrawLanes& inherited);
  /// For each lane, sum() of weights[k] x[k][lane]. `scratch` has the size of the panel x.
  void (*weighted_sums)(std::span<const Noisy> weights, const double* x, double* scratch,
                        Lanes<Noisy>& sums);
  /// For `count` elements, which is a multiple of the panels' width.
  void (*standardise)(const Approx* expected, const double* actual, int64_t count,
                      const ScaleRule& rule, Standardised& result);
};

/// For the widest vectors that this processor has.
const LaneLoops& lane_loops();

}  // namespace lockstep
