#include "engine/base/utf8.hpp"

#include <unistr.h>

#include <algorithm>

#include "engine/base/error.hpp"

namespace lockstep {

std::string_view utf8_text(std::string_view bytes, std::string_view name) {
  const auto* start = reinterpret_cast<const uint8_t*>(bytes.data());
  const uint8_t* invalid = u8_check(start, bytes.size());
  // Zero bytes are valid, but no text has them, and UTF-16 is full of them.
  const size_t offset = std::min(invalid ? size_t(invalid - start) : SIZE_MAX, bytes.find('\0'));
  require(offset >= bytes.size(),
          "{}: offset {}: the file is not UTF-8 text; unpack it if it is compressed, or convert it "
          "with `iconv -f UTF-16 -t UTF-8` (or `-f WINDOWS-1252`)",
          name, offset);
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  return bytes.substr(bytes.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
}

}  // namespace lockstep
