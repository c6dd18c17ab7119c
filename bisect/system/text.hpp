#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::bisect {

/// The parts between any of the separators, without empty ones.
std::vector<std::string> split(std::string_view text, std::string_view separators);

/// The last line that is not blank, cut to a length that suits a message.
std::string last_line(std::string_view text);

/// A short name for the text, which is the same in every build of this program.
std::string digest(std::string_view text);

}  // namespace lockstep::bisect
