#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace lockstep {

/// 64-bit FNV-1a. Goldens store these hashes and seeds derive from them, so it must not change.
class Hash {
 public:
  Hash& add(std::span<const std::byte> bytes) {
    uint64_t state = state_;
    for (; bytes.size() >= 8; bytes = bytes.subspan(8)) {
      uint64_t word = 0;
      std::memcpy(&word, bytes.data(), 8);
      // An optimiser's state starts as zeros, and each of those only multiplies.
      constexpr uint64_t fourth_power = prime * prime * prime * prime;
      state = word == 0 ? state * (fourth_power * fourth_power) : mixed(state, bytes.first(8));
    }
    state_ = mixed(state, bytes);
    return *this;
  }
  Hash& add(std::string_view text) { return add(std::as_bytes(std::span(text))); }
  uint64_t value() const { return state_; }

 private:
  static constexpr uint64_t prime = 0x100000001b3;

  static uint64_t mixed(uint64_t state, std::span<const std::byte> bytes) {
    for (const std::byte byte : bytes) state = (state ^ uint64_t(byte)) * prime;
    return state;
  }

  uint64_t state_ = 0xcbf29ce484222325;
};

/// A number below 2^31 that stands for `text`, to name a stream of random numbers.
inline uint32_t stream_named(std::string_view text) {
  const uint64_t hash = Hash().add(text).value();
  return uint32_t(hash ^ (hash >> 32)) >> 1;
}

}  // namespace lockstep
