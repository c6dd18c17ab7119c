#include "engine/io/unicode.hpp"

#include <unistr.h>

#include <cstdlib>
#include <memory>

#include "engine/base/error.hpp"
#include "engine/base/file.hpp"

namespace lockstep {

std::u32string read_text(const std::filesystem::path& file) {
  const std::string contents = read_file(file);
  const auto* bytes = reinterpret_cast<const uint8_t*>(contents.data());
  const uint8_t* invalid = u8_check(bytes, contents.size());
  // Zero bytes are valid, but no text has them, and UTF-16 is full of them.
  const size_t offset = std::min(invalid ? size_t(invalid - bytes) : SIZE_MAX, contents.find('\0'));
  require(offset >= contents.size(),
          "{}: offset {}: the file is not UTF-8 text; unpack it if it is compressed, or convert it "
          "with `iconv -f UTF-16 -t UTF-8` (or `-f WINDOWS-1252`)",
          file.string(), offset);
  // There is room for a character in each byte, so the library allocates nothing.
  std::u32string text(contents.size(), 0);
  size_t length = text.size();
  u8_to_u32(bytes, contents.size(), reinterpret_cast<uint32_t*>(text.data()), &length);
  text.resize(length);

  constexpr char32_t byte_order_mark = 0xFEFF;
  size_t kept = 0;
  for (size_t i = text.starts_with(byte_order_mark) ? 1 : 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  return text;
}

std::string to_utf8(std::u32string_view text) {
  size_t length = 0;
  const std::unique_ptr<uint8_t, decltype(&std::free)> bytes(
      u32_to_u8(reinterpret_cast<const uint32_t*>(text.data()), text.size(), nullptr, &length),
      std::free);
  require(bytes != nullptr, "a text holds a number that is no Unicode character");
  return {bytes.get(), bytes.get() + length};
}

}  // namespace lockstep
