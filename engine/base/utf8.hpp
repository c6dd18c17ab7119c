#pragma once

#include <string_view>

namespace lockstep {

/// A file's bytes as UTF-8 text, less any byte order mark.
/// Throws InputError, with the file's name and the offset, if they are anything else.
std::string_view utf8_text(std::string_view bytes, std::string_view name);

}  // namespace lockstep
