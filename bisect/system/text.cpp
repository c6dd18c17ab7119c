#include "bisect/system/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>

namespace lockstep::bisect {

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  for (size_t start = 0; start < text.size();) {
    const size_t stop = std::min(text.find_first_of(separators, start), text.size());
    if (stop > start) parts.emplace_back(text.substr(start, stop - start));
    start = stop + 1;
  }
  return parts;
}

std::string last_line(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  return std::string(text.substr(text.find_last_of("\r\n") + 1, 200));
}

std::string digest(std::string_view text) {
  uint64_t fnv1a = 0xcbf29ce484222325;
  for (const unsigned char byte : text) fnv1a = (fnv1a ^ byte) * 0x100000001b3;
  return fmt::format("{:016x}", fnv1a);
}

}  // namespace lockstep::bisect
