#include "engine/io/unicode.hpp"

#include <unistr.h>

#include <cstdlib>
#include <memory>

#include "engine/base/error.hpp"
#include "engine/base/file.hpp"
#include "engine/base/utf8.hpp"

namespace lockstep {

std::u32string read_text(const std::filesystem::path& file) {
  const std::string stored = read_file(file);
  const std::string_view contents = utf8_text(stored, file.string());
  const auto* bytes = reinterpret_cast<const uint8_t*>(contents.data());
  // There is room for a character in each byte, so the library allocates nothing.
  std::u32string text(contents.size(), 0);
  size_t length = text.size();
  u8_to_u32(bytes, contents.size(), reinterpret_cast<uint32_t*>(text.data()), &length);
  text.resize(length);

  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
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
