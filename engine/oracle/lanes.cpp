#include "engine/oracle/lanes.hpp"

#include <algorithm>
#include <bit>
#include <limits>

// The loops keep vectors in structs, which needs a size that the compiler knows.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/oracle/lanes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "engine/oracle/wide_product-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using D = hn::CappedTag<double, panel_width>;
using V = hn::Vec<D>;
constexpr D doubles;
constexpr hn::RebindToUnsigned<D> words;
/// As many floats as there are doubles.
constexpr hn::Rebind<float, D> floats;
using F = hn::Vec<decltype(floats)>;
constexpr auto width = int64_t(hn::MaxLanes(doubles));

HWY_INLINE V all(double value) { return hn::Set(doubles, value); }
HWY_INLINE V load(const double* address) { return hn::LoadU(doubles, address); }
HWY_INLINE void store(V v, double* address) { hn::StoreU(v, doubles, address); }

HWY_INLINE F to_float(V v) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  // Highway's portable conversion saturates, where the processor's overflows.
  Lanes<double> wide{};
  Lanes<float> narrow{};
  store(v, wide.data());
  std::copy_n(wide.begin(), width, narrow.begin());
  return hn::LoadU(floats, narrow.data());
#else
  return hn::DemoteTo(floats, v);
#endif
}

struct VectorDot {
  V total, squares, magnitude, partial_squares, nonzero;

  HWY_INLINE static VectorDot zeros() { return {all(0), all(0), all(0), all(0), all(0)}; }
  HWY_INLINE static VectorDot from(const DotLanes& sums, int64_t l) {
    return {load(&sums.total[l]), load(&sums.squares[l]), load(&sums.magnitude[l]),
            load(&sums.partial_squares[l]), load(&sums.nonzero[l])};
  }
  HWY_INLINE void add(V term) {
    total += term;
    squares += term * term;
    magnitude += hn::Abs(term);
    partial_squares += total * total;
    nonzero += hn::IfThenZeroElse(term == all(0), all(1));
  }
  HWY_INLINE void to(DotLanes& sums, int64_t l) const {
    store(total, &sums.total[l]);
    store(squares, &sums.squares[l]);
    store(magnitude, &sums.magnitude[l]);
    store(partial_squares, &sums.partial_squares[l]);
    store(nonzero, &sums.nonzero[l]);
  }
};

struct VectorTotal {
  V total;

  HWY_INLINE static VectorTotal zeros() { return {all(0)}; }
  HWY_INLINE void add(V term) { total += term; }
  HWY_INLINE void to(DotLanes& sums, int64_t l) const { store(total, &sums.total[l]); }
};

/// Takes `together` rows at a time, which hides the latency of an addition, and then fewer.
template <class Sum, int together>
void add_rows(const double* a, int64_t rows, const double* b, int64_t depth, DotLanes* sums) {
  for (; rows >= together; rows -= together, a += together, sums += together) {
    for (int64_t l = 0; l < panel_width; l += width) {
      std::array<Sum, together> sum;
#pragma GCC unroll 8
      for (int r = 0; r < together; ++r) sum[r] = Sum::zeros();
      for (int64_t k = 0; k < depth * panel_width; k += panel_width) {
        const V factor = load(b + k + l);
#pragma GCC unroll 8
        for (int r = 0; r < together; ++r) sum[r].add(all(a[k + r]) * factor);
      }
#pragma GCC unroll 8
      for (int r = 0; r < together; ++r) sum[r].to(sums[r], l);
    }
  }
  if constexpr (together > 1) add_rows<Sum, together / 2>(a, rows, b, depth, sums);
}

/// Adds what the sums of one panel inherit from the terms, whose factors are given as floats.
HWY_INLINE void add_draws(std::span<const NoisyTerm> terms, const Lanes<float>* slopes,
                          int64_t panel, DrawLanes& inherited) {
  constexpr hn::CappedTag<float, panel_width> d;
  for (int64_t l = 0; l < panel_width; l += int64_t(hn::MaxLanes(d))) {
    std::array<hn::Vec<decltype(d)>, Draws::count> errors;
#pragma GCC unroll 8
    for (size_t i = 0; i < Draws::count; ++i) errors[i] = hn::LoadU(d, &inherited.errors[i][l]);
    for (size_t k = 0; k < terms.size(); ++k) {
      const NoisyTerm& term = terms[k];
      if (term.exact) continue;
      const auto slope = hn::LoadU(d, &slopes[k][l]);
      const auto& own = term.x.draws.errors;
      if (!term.draws) {
#pragma GCC unroll 8
        for (size_t i = 0; i < Draws::count; ++i) errors[i] += slope * hn::Set(d, own[i]);
        continue;
      }
      const auto x = hn::Set(d, float(term.x.value));
      const DrawLanes& draws = term.draws[panel * term.stride / panel_width];
#pragma GCC unroll 8
      for (size_t i = 0; i < Draws::count; ++i) {
        const auto theirs = hn::LoadU(d, &draws.errors[i][l]);
        errors[i] += x * theirs;
        errors[i] += slope * hn::Set(d, own[i]);
        errors[i] += hn::Set(d, 0x1p-24F * own[i]) * theirs;
      }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < Draws::count; ++i) hn::StoreU(errors[i], d, &inherited.errors[i][l]);
  }
}

void add_noisy_terms(std::span<const NoisyTerm> terms, int64_t panel, DotLanes& sums,
                     DrawLanes& inherited) {
  constexpr size_t batch = 128;
  std::array<Lanes<float>, batch> slopes;
  for (; !terms.empty(); terms = terms.subspan(std::min(batch, terms.size()))) {
    const size_t count = std::min(batch, terms.size());
    for (int64_t l = 0; l < panel_width; l += width) {
      VectorDot sum = VectorDot::from(sums, l);
      for (size_t k = 0; k < count; ++k) {
        const V factor = load(terms[k].factors + panel * terms[k].stride + l);
        sum.add(all(terms[k].x.value) * factor);
        hn::StoreU(to_float(factor), floats, &slopes[k][l]);
      }
      sum.to(sums, l);
    }
    add_draws(terms.first(count), slopes.data(), panel, inherited);
  }
}

/// Sorts each lane of `count` vectors, by Batcher's merge exchange, which never branches on them.
void sort_lanes(double* vectors, int64_t count) {
  const auto top = int64_t(std::bit_ceil(uint64_t(count)) / 2);
  for (int64_t p = top; p > 0; p /= 2) {
    for (int64_t q = top, r = 0, distance = p;; distance = q - p, q /= 2, r = p) {
      // Every i whose bit p is r.
      for (int64_t i = r; i < count - distance; i = (((i | p) + 1) & ~p) | r) {
        const V low = load(vectors + i * width);
        const V high = load(vectors + (i + distance) * width);
        store(hn::Min(low, high), vectors + i * width);
        store(hn::Max(low, high), vectors + (i + distance) * width);
      }
      if (q == p) break;
    }
  }
}

/// The variance that sum() adds for sorted exact terms whose errors share a sign.
V coherent_variance(const double* terms, int64_t count, V partial_sum) {
  const auto term = [&](int64_t k) HWY_ATTR { return load(terms + k * width); };
  const V resolution = all(2 * accumulator_roundoff) * partial_sum;
  const auto all_alike = hn::And(term(count * 3 / 4) - term(count / 4) < resolution,
                                 hn::Abs(term(count / 2)) > resolution);
  V variance = all(0);
  V absorbed = all(0);
  V repeats = all(1);
  for (int64_t k = 0; k < count; ++k) {
    const V size = hn::Abs(term(k));
    const auto more = k + 1 < count ? term(k + 1) == term(k) : hn::FirstN(doubles, 0);
    const auto small = size <= resolution;
    const V alike = hn::IfThenElse(all_alike, all(double(count)), repeats);
    absorbed +=
        hn::IfThenElseZero(hn::AndNot(more, small), repeats * size * all(1 / accumulator_roundoff));
    variance += hn::IfThenZeroElse(hn::Or(more, small),
                                   repeats * (alike - all(1)) * partial_sum * partial_sum);
    repeats = hn::IfThenElseZero(more, repeats) + all(1);
  }
  return variance + absorbed * absorbed;
}

/// The bytes from which Noisy draws a result's errors.
HWY_INLINE auto random_bytes(F value) {
  auto bits = hn::PromoteTo(words, hn::BitCast(hn::RebindToUnsigned<decltype(floats)>(), value));
  constexpr auto low = uint32_t(Noisy::scrambler);
  constexpr auto high = uint32_t(Noisy::scrambler >> 32);
  for (int round = 0; round < 3; ++round) {
    bits = hn::Xor(bits, hn::ShiftRight<29>(bits));
    const auto cross =
        wide_product(words, bits, high) + wide_product(words, hn::ShiftRight<32>(bits), low);
    bits = wide_product(words, bits, low) + hn::ShiftLeft<32>(cross) + hn::Set(words, 1);
  }
  return hn::Xor(bits, hn::ShiftRight<32>(bits));
}

/// Adds the draws of weight * x, as operator* makes them.
HWY_INLINE void add_product_draws(const Noisy& weight, V x, std::array<F, Draws::count>& errors) {
  const V product = all(weight.value) * x;
  const V size = hn::Abs(product);
  const V own = hn::IfThenElse(size < all(std::numeric_limits<float>::min()),
                               size * all(1 / accumulator_roundoff), size);
  const F rounded = to_float(product);
  const auto saturated = hn::Abs(hn::PromoteTo(doubles, rounded)) == all(1);
  const V reach = hn::Sqrt(all(3) * (own * own)) +
                  hn::IfThenElseZero(saturated, all(0x1p24) * hn::Abs(all(1) - size));
  const V step = reach * all(1.0 / 128);
  const F slope = to_float(x);
  auto bytes = random_bytes(rounded);
#pragma GCC unroll 8
  for (size_t i = 0; i < Draws::count; ++i, bytes = hn::ShiftRight<8>(bytes)) {
    // With these bits above it, a byte reads as 2^52 + byte.
    const V byte = hn::BitCast(doubles, hn::OrAnd(hn::BitCast(words, all(0x1p52)), bytes,
                                                  hn::Set(words, 0xFF))) -
                   all(0x1p52);
    errors[i] +=
        to_float(step * (byte - all(127.5))) + slope * hn::Set(floats, weight.draws.errors[i]);
  }
}

void weighted_sums(std::span<const Noisy> weights, const double* x, double* scratch,
                   Lanes<Noisy>& sums) {
  const auto count = std::ssize(weights);
  DotLanes dots;
  DrawLanes draws;
  for (int64_t l = 0; l < panel_width; l += width) {
    VectorDot dot = VectorDot::zeros();
    for (int64_t k = 0; k < count; ++k) {
      const V term = all(weights[k].value) * load(x + k * panel_width + l);
      dot.add(term);
      store(term, scratch + k * width);
    }
    dot.to(dots, l);
    Lanes<double> variances;
    for (int64_t i = l; i < l + width; ++i) {
      variances[i] = dots.get(i, double(count)).independent_result().variance;
    }
    sort_lanes(scratch, count);
    const V independent = load(&variances[l]);
    const V partial_sum = hn::Sqrt(independent / all(double(count)));
    store(independent + coherent_variance(scratch, count, partial_sum), &variances[l]);
    for (int64_t i = l; i < l + width; ++i) {
      sums[i] = Noisy(Approx(dots.total[i], variances[i], 0));
      draws.set(i, sums[i].draws);
    }

    std::array<F, Draws::count> errors;
    for (size_t i = 0; i < Draws::count; ++i) errors[i] = hn::LoadU(floats, &draws.errors[i][l]);
    for (int64_t k = 0; k < count; ++k) {
      add_product_draws(weights[k], load(x + k * panel_width + l), errors);
    }
    for (size_t i = 0; i < Draws::count; ++i) hn::StoreU(errors[i], floats, &draws.errors[i][l]);
  }
  for (int64_t l = 0; l < panel_width; ++l) {
    if (std::isfinite(sums[l].value)) sums[l].draws = draws.get(l);
  }
}

void standardise(const Approx* expected, const double* actual, int64_t count, const ScaleRule& rule,
                 Standardised& result) {
  static_assert(sizeof(Approx) == 4 * sizeof(double));
  const V smallest_normal = all(power_of_two(rule.min_exponent));
  const V half_ulp_of_1 = all(rule.precision > 0 ? power_of_two(-rule.precision) : 0);
  const V nan = all(std::numeric_limits<double>::quiet_NaN());
  for (int64_t i = 0; i < count; i += width) {
    V value = all(0), variance = all(0), bound = all(0), products = all(0);
    hn::LoadInterleaved4(doubles, &expected[i].value, value, variance, bound, products);
    const V got = load(actual + i);
    const V error = got - value;
    const V scale = all(rule.roundoff) * (rule.worst_case ? bound : hn::Sqrt(variance));
    const V storing = hn::Max(hn::And(got, all(HUGE_VAL)), smallest_normal) * half_ulp_of_1;
    const V excess = hn::Max(all(0), hn::Abs(error) - storing);
    const V z = hn::CopySign(excess, error) / (scale + all(rule.floor));
    const V w = value / (scale + all(rule.floor));
    const auto exact = rule.all_exact ? hn::FirstN(doubles, width) : bound == all(0);
    const auto finite = hn::Abs(error) + scale < all(HUGE_VAL);
    store(hn::IfThenElse(exact, hn::IfThenZeroElse(got == value, nan),
                         hn::IfThenElse(finite, z, nan)),
          &result.z[i]);
    store(hn::IfThenZeroElse(exact, w), &result.w[i]);
    store(hn::IfThenZeroElse(exact, all(1)), &result.rounds[i]);
  }
}

const LaneLoops* loops() {
  // Five sums for each row fill the registers.
  constexpr int rows = width >= 8 ? 4 : 2;
  static const LaneLoops table{add_rows<VectorDot, rows>, add_rows<VectorTotal, panel_width>,
                               add_noisy_terms, weighted_sums, standardise};
  return &table;
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep {

HWY_EXPORT(loops);

const LaneLoops& lane_loops() { return *HWY_DYNAMIC_DISPATCH(loops)(); }

}  // namespace lockstep
#endif
