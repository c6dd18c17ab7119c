#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");

/// The parts between any of the separators, without empty ones.
std::vector<std::string> split(std::string_view text, std::string_view separators);

/// The last line that is not blank, cut to a length that suits a message.
std::string last_line(std::string_view text);

/// A short name for the text, which is the same in every build of this program.
std::string digest(std::string_view text);

/// `word`, quoted if a shell would not take it as it is.
std::string shell_word(std::string_view word);

/// Names come from other people's files and commits. This escapes all that could steer a terminal,
/// reorder a line or spoil XML, and puts `newline` for each line break.
std::string printable(std::string_view text, std::string_view newline);

/// The candidate that `name` is most likely a typing mistake for, or "" if none is close.
std::string nearest(std::string_view name, const std::vector<std::string>& candidates);

/// "unknown KIND 'name'", followed by the nearest candidate or else by all of them.
std::string unknown_name(std::string_view kind, std::string_view name,
                         const std::vector<std::string>& candidates);

/// The `name` members of a list of definitions.
template <class Range>
std::vector<std::string> names_of(const Range& range) {
  std::vector<std::string> names;
  names.reserve(range.size());
  for (const auto& item : range) names.push_back(item.name);
  return names;
}

}  // namespace lockstep
