#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace lockstep {

/// Counts equal numbers without sorting them. It takes up to `capacity`, which is below 2^32.
class Occurrences {
 public:
  struct Entry {
    double value;
    uint32_t count;
    uint32_t first;  ///< How many numbers came before its first occurrence.
  };

  /// A table that is mostly empty has few collisions, but a large one leaves the cache.
  explicit Occurrences(size_t capacity)
      : shift_(std::countl_zero(uint64_t{(capacity < 4096 ? 8 : 2) * capacity + 1})),
        slots_(size_t{1} << (64 - shift_)),
        entries_(std::make_unique_for_overwrite<Entry[]>(capacity)) {}

  /// Not for NaN.
  const Entry& add(double value) {
    const auto bits = std::bit_cast<uint64_t>(value + 0.0);  // which turns -0 into 0
    size_t slot = (bits ^ bits >> 32) * 0x9E3779B97F4A7C15 >> shift_;
    for (; slots_[slot] != 0; slot = (slot + 1) & (slots_.size() - 1)) {
      Entry& entry = entries_[slots_[slot] - 1];
      if (entry.value != value) continue;
      ++added_;
      ++entry.count;
      return entry;
    }
    slots_[slot] = ++distinct_;
    return entries_[distinct_ - 1] = {value, 1, added_++};
  }
  std::span<const Entry> entries() const { return {entries_.get(), distinct_}; }

 private:
  int shift_;
  std::vector<uint32_t> slots_;  ///< 0, or an entry's place plus 1.
  std::unique_ptr<Entry[]> entries_;
  uint32_t distinct_ = 0;
  uint32_t added_ = 0;
};

}  // namespace lockstep
