#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace lockstep {

/// 64-bit FNV-1a. Goldens store these hashes and seeds derive from them, so it must not change.
class Hash {
 public:
  Hash& add(std::span<const std::byte> bytes) {
    for (const std::byte byte : bytes) state_ = (state_ ^ uint64_t(byte)) * 0x100000001b3;
    return *this;
  }
  Hash& add(std::string_view text) { return add(std::as_bytes(std::span(text))); }
  uint64_t value() const { return state_; }

 private:
  uint64_t state_ = 0xcbf29ce484222325;
};

/// A number below 2^31 that stands for `text`, to name a stream of random numbers.
inline uint32_t stream_named(std::string_view text) {
  const uint64_t hash = Hash().add(text).value();
  return uint32_t(hash ^ (hash >> 32)) >> 1;
}

}  // namespace lockstep
