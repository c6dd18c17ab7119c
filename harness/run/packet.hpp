#pragma once

#include <cstring>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace lockstep {

/// Values on their way between two copies of this program. It is never stored, so it has no
/// version.
class Packet {
 public:
  Packet() = default;
  explicit Packet(std::string bytes) : bytes_(std::move(bytes)) {}

  const std::string& bytes() const { return bytes_; }

  /// Each value is plain data, or a string or vector of such values.
  template <class... Values>
  Packet& put(const Values&... values) {
    (put_one(values), ...);
    return *this;
  }

  template <class... Values>
  void get(Values&... values) {
    (get_one(values), ...);
  }

  template <class Value>
  Value take() {
    Value value{};
    get(value);
    return value;
  }

 private:
  template <class Value>
  void put_one(const Value& value) {
    if constexpr (std::is_trivially_copyable_v<Value>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      put(value.size());
      if constexpr (std::is_trivially_copyable_v<typename Value::value_type>) {
        bytes_.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof value[0]);
      } else {
        for (const auto& item : value) put(item);
      }
    }
  }

  template <class Value>
  void get_one(Value& value) {
    if constexpr (std::is_trivially_copyable_v<Value>) {
      copy_out(&value, sizeof value);
    } else {
      value.resize(take<size_t>());
      if constexpr (std::is_trivially_copyable_v<typename Value::value_type>) {
        copy_out(value.data(), value.size() * sizeof value[0]);
      } else {
        for (auto& item : value) get(item);
      }
    }
  }

  void copy_out(void* destination, size_t size) {
    if (size > bytes_.size() - position_) throw std::runtime_error("a worker's message is damaged");
    if (size > 0) std::memcpy(destination, &bytes_[position_], size);
    position_ += size;
  }

  std::string bytes_;
  size_t position_ = 0;
};

}  // namespace lockstep
