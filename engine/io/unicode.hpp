#pragma once

#include <filesystem>
#include <string>

namespace lockstep {

constexpr char32_t replacement_character = 0xFFFD;

/// Reads UTF-8, or UTF-16 or UTF-32 with a byte order mark. A byte that is not part of a UTF-8
/// character counts as Windows-1252. Every line ends in "\n" alone.
/// Throws InputError if the file cannot be read or is not text.
std::u32string read_text(const std::filesystem::path& file);

std::string to_utf8(std::u32string_view text);

}  // namespace lockstep
