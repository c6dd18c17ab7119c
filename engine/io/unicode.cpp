#include "engine/io/unicode.hpp"

#include <iconv.h>

#include <bit>
#include <memory>

#include "engine/base/error.hpp"
#include "engine/base/file.hpp"

namespace lockstep {
namespace {

using namespace std::string_view_literals;

constexpr const char* native_utf32 =
    std::endian::native == std::endian::little ? "UTF-32LE" : "UTF-32BE";

class Converter {
 public:
  Converter(const char* from, const char* to) : handle_(iconv_open(to, from)) {
    require(intptr_t(handle_) != -1, "this system cannot convert {} to {}", from, to);
  }
  Converter(const Converter&) = delete;
  Converter& operator=(const Converter&) = delete;
  ~Converter() { iconv_close(handle_); }

  /// Consumes `input` up to its first invalid byte, and returns the end of what it wrote.
  /// `output` needs room for four bytes for each of the input's.
  char* convert(std::string_view& input, char* output) const {
    char* next =
        const_cast<char*>(input.data());  // NOLINT(bugprone-suspicious-stringview-data-usage)
    size_t left = input.size();
    size_t room = 4 * left;
    iconv(handle_, &next, &left, &output, &room);
    input.remove_prefix(input.size() - left);
    return output;
  }

 private:
  iconv_t handle_;
};

/// Removes the byte order mark, if there is one.
std::string_view take_encoding(std::string_view& bytes) {
  for (const auto& [mark, name] : {std::pair{"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                   {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                   {"\xFF\xFE"sv, "UTF-16LE"},
                                   {"\xFE\xFF"sv, "UTF-16BE"},
                                   {"\xEF\xBB\xBF"sv, "UTF-8"}}) {
    if (!bytes.starts_with(mark)) continue;
    bytes.remove_prefix(mark.size());
    return name;
  }
  return "UTF-8";
}

std::u32string decode(std::string_view bytes, const std::filesystem::path& file) {
  const size_t size = bytes.size();
  const std::string encoding(take_encoding(bytes));
  const Converter converter(encoding.c_str(), native_utf32);
  std::unique_ptr<Converter> windows;
  std::u32string text(bytes.size(), 0);
  char* const begin = reinterpret_cast<char*>(text.data());
  char* end = converter.convert(bytes, begin);
  while (!bytes.empty()) {
    require(encoding == "UTF-8", "{}: offset {}: it starts as {}, but is not", file.string(),
            size - bytes.size(), encoding);
    if (!windows) windows = std::make_unique<Converter>("WINDOWS-1252", native_utf32);
    std::string_view stray = bytes.substr(0, 1);
    bytes.remove_prefix(1);
    end = converter.convert(bytes, windows->convert(stray, end));
  }
  text.resize(size_t(end - begin) / sizeof(char32_t));
  return text;
}

}  // namespace

std::u32string read_text(const std::filesystem::path& file) {
  const std::string bytes = read_file(file);
  require(!bytes.starts_with("\x1F\x8B"), "{}: it is gzipped; unpack it first", file.string());
  std::u32string text = decode(bytes, file);
  require(text.find(U'\0') == std::u32string::npos,
          "{}: it holds zero bytes, so it is not text, or is UTF-16 without a byte order mark",
          file.string());
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  return text;
}

std::string to_utf8(std::u32string_view text) {
  std::string_view bytes(reinterpret_cast<const char*>(text.data()),
                         text.size() * sizeof(char32_t));
  std::string utf8(4 * bytes.size(), 0);
  utf8.resize(Converter(native_utf32, "UTF-8").convert(bytes, utf8.data()) - utf8.data());
  return utf8;
}

}  // namespace lockstep
