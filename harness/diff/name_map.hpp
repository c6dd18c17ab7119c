// The file that says which tensors belong together when their names do not.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep {

struct NameRule {
  std::string expected;  ///< A "*" in it stands for any text.
  std::string actual;    ///< "-" leaves the tensor out. A "*" repeats the expected name's text.
  std::string place;     ///< "names.txt:3"
};

/// Lines of EXPECTED = ACTUAL, two columns of CSV, or a JSON object. Throws InputError.
std::vector<NameRule> parse_name_map(std::string_view text, const std::string& file);
std::vector<NameRule> read_name_map(const std::filesystem::path& file);

}  // namespace lockstep
