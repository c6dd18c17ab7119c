#include "engine/backends/cpu/lstm_simd.hpp"

#include <algorithm>
#include <array>

// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/backends/cpu/lstm_simd.cpp"
#include <hwy/foreach_target.h>

#include "engine/backends/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// With two vectors a row, the sums of six rows fill AVX2's registers. AVX-512 has more.
constexpr int tile_rows = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3 ? 8 : 6;

template <int rows>
void add_tile(const PackedProduct& p, const float* a, const float* panel, float* y, int64_t width) {
  const hn::ScalableTag<float> d;
  const auto lanes = int64_t(hn::Lanes(d));
  // Each has a name, since a vector of unknown width cannot be in an array.
  auto l0 = hn::Zero(d), l1 = l0, l2 = l0, l3 = l0, l4 = l0, l5 = l0, l6 = l0, l7 = l0;
  auto r0 = l0, r1 = l0, r2 = l0, r3 = l0, r4 = l0, r5 = l0, r6 = l0, r7 = l0;
  const auto each_row = [&](auto work) HWY_ATTR {
    work(0, l0, r0);
    if constexpr (rows > 1) work(1, l1, r1);
    if constexpr (rows > 2) work(2, l2, r2);
    if constexpr (rows > 3) work(3, l3, r3);
    if constexpr (rows > 4) work(4, l4, r4);
    if constexpr (rows > 5) work(5, l5, r5);
    if constexpr (rows > 6) work(6, l6, r6);
    if constexpr (rows > 7) work(7, l7, r7);
  };
  const int64_t a_stride = p.a_stride;
  for (int64_t k = 0, depth = p.depth; k < depth; ++k, panel += 2 * lanes) {
    const auto left = hn::LoadU(d, panel);
    const auto right = hn::LoadU(d, panel + lanes);
    each_row([&](int64_t row, auto& left_sum, auto& right_sum) HWY_ATTR {
      const auto factor = hn::Set(d, a[row * a_stride + k]);
      left_sum = hn::MulAdd(factor, left, left_sum);
      right_sum = hn::MulAdd(factor, right, right_sum);
    });
  }
  std::array<float, size_t(2 * rows) * HWY_LANES(float)> sums;
  each_row([&](int64_t row, auto& left_sum, auto& right_sum) HWY_ATTR {
    hn::StoreU(left_sum, d, &sums[2 * row * lanes]);
    hn::StoreU(right_sum, d, &sums[(2 * row + 1) * lanes]);
  });
  for (int64_t row = 0; row < rows; ++row) {
    float* line = y + row * p.y_stride;
    for_vectors(width, [&](auto tag, int64_t i) HWY_ATTR {
      const auto sum = hn::LoadU(tag, &sums[2 * row * lanes + i]);
      hn::StoreU(hn::Add(hn::LoadU(tag, line + i), sum), tag, line + i);
    });
  }
}

int64_t panel_width() { return 2 * int64_t(hn::Lanes(hn::ScalableTag<float>())); }

void add_product(const PackedProduct& p) {
  constexpr std::array tiles{add_tile<1>,
                             add_tile<2>,
                             add_tile<3>,
                             add_tile<4>,
                             add_tile<5>,
                             add_tile<6>,
                             add_tile<std::min(7, tile_rows)>,
                             add_tile<tile_rows>};
  const int64_t count = (p.rows + tile_rows - 1) / tile_rows;
  for (int64_t left = 0; left < p.columns; left += panel_width()) {
    // Even tiles, since a thin one would wait for its own sums.
    for (int64_t tile = 0; tile < count; ++tile) {
      const int64_t top = p.rows * tile / count;
      tiles[p.rows * (tile + 1) / count - top - 1](p, p.a + top * p.a_stride, p.b + left * p.depth,
                                                   p.y + top * p.y_stride + left,
                                                   std::min(panel_width(), p.columns - left));
    }
  }
}

template <class D, class V>
HWY_INLINE V sigmoid(D d, V x) {
  constexpr float largest_exponent = 100;  // Highway's Exp is right up to 104
  const auto one = hn::Set(d, 1);
  const auto falling = hn::Exp(d, hn::Min(hn::Neg(x), hn::Set(d, largest_exponent)));
  return keeping_nan(x, hn::Div(one, hn::Add(one, falling)));
}

template <class D, class V>
HWY_INLINE V tanh(D d, V x) {
  return keeping_nan(x, hn::Tanh(d, x));
}

/// sum + peephole * value
template <class D, class V>
HWY_INLINE V through_peephole(D d, const LstmCell& cell, int64_t at, V value, V sum) {
  return cell.peepholes ? hn::MulAdd(hn::LoadU(d, cell.peepholes + at), value, sum) : sum;
}

void forward(const LstmCell& given, float* c, float* h) {
  const LstmCell cell = given;
  const int64_t size = cell.size;
  // Two loops, since each is one long chain that the processor overlaps only if it is short.
  for_vectors(size, [&](auto d, int64_t j) HWY_ATTR {
    float* gate = cell.gates + j;
    const auto before = hn::LoadU(d, c + j);
    const auto input = sigmoid(d, through_peephole(d, cell, j, before, hn::LoadU(d, gate)));
    const auto forget =
        sigmoid(d, through_peephole(d, cell, size + j, before, hn::LoadU(d, gate + size)));
    const auto candidate = tanh(d, hn::LoadU(d, gate + 2 * size));
    hn::StoreU(input, d, gate);
    hn::StoreU(forget, d, gate + size);
    hn::StoreU(candidate, d, gate + 2 * size);
    hn::StoreU(hn::MulAdd(forget, before, hn::Mul(input, candidate)), d, c + j);
  });
  for_vectors(size, [&](auto d, int64_t j) HWY_ATTR {
    float* gate = cell.gates + 3 * size + j;
    const auto after = hn::LoadU(d, c + j);
    const auto output =
        sigmoid(d, through_peephole(d, cell, 2 * size + j, after, hn::LoadU(d, gate)));
    hn::StoreU(output, d, gate);
    hn::StoreU(hn::Mul(output, tanh(d, after)), d, h + j);
  });
}

void backward(const LstmCell& given, const float* c, const float* dh, float* dc, float* dbias,
              float* dpeepholes) {
  const LstmCell cell = given;
  const int64_t size = cell.size;
  for_vectors(size, [&](auto d, int64_t j) HWY_ATTR {
    const auto gate = [&](int64_t which)
                          HWY_ATTR { return hn::LoadU(d, cell.gates + which * size + j); };
    const auto one = hn::Set(d, 1);
    const auto slope = [&](auto y) HWY_ATTR { return hn::Mul(y, hn::Sub(one, y)); };
    const auto input = gate(0), forget = gate(1), candidate = gate(2), output = gate(3);
    const auto before = hn::LoadU(d, c + j);
    const auto after = hn::MulAdd(forget, before, hn::Mul(input, candidate));
    const auto squashed = tanh(d, after);
    const auto dstate = hn::LoadU(d, dh + j);
    const auto doutput = hn::Mul(hn::Mul(dstate, squashed), slope(output));
    const auto dcell =
        through_peephole(d, cell, 2 * size + j, doutput,
                         hn::MulAdd(hn::Mul(dstate, output), hn::NegMulAdd(squashed, squashed, one),
                                    hn::LoadU(d, dc + j)));
    const auto dinput = hn::Mul(hn::Mul(dcell, candidate), slope(input));
    const auto dforget = hn::Mul(hn::Mul(dcell, before), slope(forget));
    const auto set = [&](int64_t which, auto gradient) HWY_ATTR {
      const int64_t at = which * size + j;
      hn::StoreU(gradient, d, cell.gates + at);
      hn::StoreU(hn::Add(hn::LoadU(d, dbias + at), gradient), d, dbias + at);
    };
    set(0, dinput);
    set(1, dforget);
    set(2, hn::Mul(hn::Mul(dcell, input), hn::NegMulAdd(candidate, candidate, one)));
    set(3, doutput);
    const auto carried = through_peephole(d, cell, j, dinput, hn::Mul(dcell, forget));
    hn::StoreU(through_peephole(d, cell, size + j, dforget, carried), d, dc + j);
    if (!cell.peepholes) return;
    const auto add = [&](int64_t which, auto gradient, auto value) HWY_ATTR {
      float* total = dpeepholes + which * size + j;
      hn::StoreU(hn::MulAdd(gradient, value, hn::LoadU(d, total)), d, total);
    };
    add(0, dinput, before);
    add(1, dforget, before);
    add(2, doutput, after);
  });
}

}  // namespace

const LstmSimd* lstm_table() {
  static const LstmSimd functions{panel_width(), add_product, forward, backward};
  return &functions;
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(lstm_table);

const LstmSimd& lstm_simd() { return *HWY_DYNAMIC_DISPATCH(lstm_table)(); }

}  // namespace lockstep::cpu
#endif
