#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace lockstep {

/// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): four random words from a counter and a key.
std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key);

/// For each value, the first uniform(-1, 1) of the sequence that its bits and `step` name. So equal
/// values get equal draws.
void draws_by_value(std::span<const double> values, uint32_t step, std::span<double> draws);

/// A sequence that depends only on its three numbers, on every machine and backend.
/// Word i is word i % 4 of philox({low and high half of i / 4, step, 0}, {seed, stream}).
class Random {
 public:
  Random(uint32_t seed, uint32_t stream, uint32_t step = 0) : key_{seed, stream}, step_(step) {}

  uint32_t word() {
    if (position_ % 4 == 0) block_ = philox(counter(position_ / 4), key_);
    return block_[position_++ % 4];
  }
  /// In (0, 1), with more bits than a float holds.
  double uniform() { return (word() + 0.5) * 0x1p-32; }
  double uniform(double low, double high) { return low + (high - low) * uniform(); }
  double normal();
  /// The same numbers as that many calls of `uniform` give, several times faster.
  void fill_uniform(std::span<double> values, double low = 0, double high = 1);
  /// As `normal`, but for the last bits, which any other maths library would change too.
  void fill_normal(std::span<double> values);
  /// In [0, limit).
  int64_t below(int64_t limit) { return int64_t(uniform() * double(limit)); }

 private:
  std::array<uint32_t, 4> counter(uint64_t block) const {
    return {uint32_t(block), uint32_t(block >> 32), step_, 0};
  }

  std::array<uint32_t, 2> key_;
  uint32_t step_;
  uint64_t position_ = 0;
  std::array<uint32_t, 4> block_{};
};

}  // namespace lockstep
