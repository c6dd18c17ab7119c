#pragma once

#include <filesystem>
#include <string>

namespace lockstep {

constexpr char32_t replacement_character = 0xFFFD;

/// Reads UTF-8, less any byte order mark. Every line ends in "\n" alone.
/// Throws InputError, with the file and the offset, if it holds anything else.
std::u32string read_text(const std::filesystem::path& file);

std::string to_utf8(std::u32string_view text);

}  // namespace lockstep
