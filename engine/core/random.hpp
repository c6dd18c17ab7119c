#pragma once

#include <array>
#include <cstdint>

namespace lockstep {

/// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): four random words from a counter and a key.
std::array<uint32_t, 4> philox(std::array<uint32_t, 4> counter, std::array<uint32_t, 2> key);

/// A sequence that depends only on its three numbers, on every machine and backend.
/// Word i is word i % 4 of philox({low and high half of i / 4, step, 0}, {seed, stream}).
class Random {
 public:
  Random(uint32_t seed, uint32_t stream, uint32_t step = 0) : key_{seed, stream}, step_(step) {}

  uint32_t word();
  /// In (0, 1), with more bits than a float holds.
  double uniform() { return (word() + 0.5) * 0x1p-32; }
  double uniform(double low, double high) { return low + (high - low) * uniform(); }
  double normal();
  /// In [0, limit).
  int64_t below(int64_t limit) { return int64_t(uniform() * double(limit)); }

 private:
  std::array<uint32_t, 2> key_;
  uint32_t step_;
  uint64_t position_ = 0;
  std::array<uint32_t, 4> block_{};
};

}  // namespace lockstep
