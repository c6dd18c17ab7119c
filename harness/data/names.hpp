// The names of columns, arrays and classes, as people type them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// With its accents composed, and one space for each run of spaces or line breaks.
std::string tidy_name(std::string_view name);

/// The same in one letter case, for comparing.
std::string folded_name(std::string_view name);

/// Whether the folded name is one of the `words`, which spaces part.
bool is_named_one_of(std::string_view name, std::string_view words);

/// The first few in quotes, and how many more there are.
std::string some_names(const std::vector<std::string>& names);

}  // namespace lockstep
