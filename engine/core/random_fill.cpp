// Random's sequences in bulk, with Philox's blocks side by side in vector lanes.

#include <algorithm>
#include <bit>
#include <numbers>

#include "engine/core/random.hpp"

#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4)
// Highway includes this file again for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/core/random_fill.cpp"
#include <hwy/foreach_target.h>
// It must come after the one above.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "engine/oracle/wide_product-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Each loop's count is a multiple of this.
constexpr size_t batch_multiple = 8;

// Each word lies in the low half of a lane of 64 bits, whose high half is ignored.
constexpr hn::CappedTag<double, batch_multiple> doubles;
constexpr hn::RebindToUnsigned<decltype(doubles)> words;
using Words = hn::Vec<decltype(words)>;

/// Turns the counter in a, b, c and d into its block.
HWY_INLINE void philox_rounds(Words& a, Words& b, Words& c, Words& d, Words key0, Words key1) {
#pragma GCC unroll 10
  for (int round = 0; round < 10; ++round) {
    const Words first = wide_product(words, a, 0xD2511F53);
    const Words second = wide_product(words, c, 0xCD9E8D57);
    a = hn::Xor(hn::Xor(hn::ShiftRight<32>(second), b), key0);
    c = hn::Xor(hn::Xor(hn::ShiftRight<32>(first), d), key1);
    b = second;
    d = first;
    key0 = hn::Add(key0, hn::Set(words, 0x9E3779B9));
    key1 = hn::Add(key1, hn::Set(words, 0xBB67AE85));
  }
}

/// As Random::uniform(low, high) makes it of a word.
HWY_INLINE auto uniform_of(Words word, double low, double high) {
  // With these bits above it, a word reads as 2^52 + word.
  const auto offset = hn::Set(doubles, 0x1p52);
  const auto biased = hn::OrAnd(hn::BitCast(words, offset), word, hn::Set(words, 0xFFFFFFFF));
  const auto whole = hn::Sub(hn::BitCast(doubles, biased), offset);
  const auto unit = hn::Mul(hn::Add(whole, hn::Set(doubles, 0.5)), hn::Set(doubles, 0x1p-32));
  return hn::Add(hn::Set(doubles, low), hn::Mul(hn::Set(doubles, high - low), unit));
}

/// Writes four numbers for each of `count` blocks from `first` on.
void uniform_blocks(uint64_t first, size_t count, uint32_t step, std::array<uint32_t, 2> key,
                    double low, double high, double* values) {
  for (size_t i = 0; i < count; i += hn::Lanes(words)) {
    Words a = hn::Iota(words, first + i);
    Words b = hn::ShiftRight<32>(a);
    Words c = hn::Set(words, step);
    Words d = hn::Zero(words);
    philox_rounds(a, b, c, d, hn::Set(words, key[0]), hn::Set(words, key[1]));
    hn::StoreInterleaved4(uniform_of(a, low, high), uniform_of(b, low, high),
                          uniform_of(c, low, high), uniform_of(d, low, high), doubles,
                          values + 4 * i);
  }
}

void keyed_draws(const double* values, size_t count, uint32_t step, double* draws) {
  for (size_t i = 0; i < count; i += hn::Lanes(words)) {
    const Words bits = hn::BitCast(words, hn::LoadU(doubles, values + i));
    Words a = hn::Zero(words);
    Words b = a;
    Words c = hn::Set(words, step);
    Words d = a;
    philox_rounds(a, b, c, d, bits, hn::ShiftRight<32>(bits));
    hn::StoreU(uniform_of(a, -1, 1), doubles, draws + i);
  }
}

/// Box and Muller's transform of pairs of uniform numbers.
void normals(const double* pairs, size_t count, double* values) {
  const auto d = doubles;
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    auto first = hn::Zero(d);
    auto second = hn::Zero(d);
    hn::LoadInterleaved2(d, pairs + 2 * i, first, second);
    const auto radius = hn::Sqrt(hn::Mul(hn::Set(d, -2), hn::Log(d, first)));
    const auto angle = hn::Mul(hn::Set(d, 2 * std::numbers::pi), second);
    hn::StoreU(hn::Mul(radius, hn::Cos(d, angle)), d, values + i);
  }
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep {

constexpr size_t multiple = HWY_NAMESPACE::batch_multiple;

HWY_EXPORT(uniform_blocks);
HWY_EXPORT(keyed_draws);
HWY_EXPORT(normals);

void draws_by_value(std::span<const double> values, uint32_t step, std::span<double> draws) {
  const size_t whole = values.size() / multiple * multiple;
  HWY_DYNAMIC_DISPATCH(keyed_draws)(values.data(), whole, step, draws.data());
  for (size_t i = whole; i < values.size(); ++i) {
    const auto bits = std::bit_cast<uint64_t>(values[i]);
    draws[i] = Random(uint32_t(bits), uint32_t(bits >> 32), step).uniform(-1, 1);
  }
}

void Random::fill_uniform(std::span<double> values, double low, double high) {
  size_t i = 0;
  for (; i < values.size() && position_ % 4 != 0; ++i) values[i] = uniform(low, high);
  const size_t blocks = (values.size() - i) / 4 / multiple * multiple;
  HWY_DYNAMIC_DISPATCH(uniform_blocks)(position_ / 4, blocks, step_, key_, low, high,
                                       values.data() + i);
  position_ += 4 * blocks;
  for (i += 4 * blocks; i < values.size(); ++i) values[i] = uniform(low, high);
}

void Random::fill_normal(std::span<double> values) {
  constexpr size_t batch = 256;
  std::array<double, 2 * batch> pairs;
  std::array<double, batch> results;
  for (size_t i = 0; i < values.size(); i += batch) {
    const size_t count = std::min(batch, values.size() - i);
    const size_t padded = (count + multiple - 1) / multiple * multiple;
    fill_uniform({pairs.data(), 2 * count});
    std::fill(pairs.begin() + 2 * count, pairs.begin() + 2 * padded, 0.5);
    HWY_DYNAMIC_DISPATCH(normals)(pairs.data(), padded, results.data());
    std::copy_n(results.begin(), count, &values[i]);
  }
}

}  // namespace lockstep
#endif
