#pragma once

#include <string>

namespace lockstep {

/// The text as a TOML value on one line, with its quotes.
std::string toml_string(const std::string& text);

}  // namespace lockstep
