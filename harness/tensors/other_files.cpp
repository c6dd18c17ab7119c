#include "harness/tensors/other_files.hpp"

#include <unistr.h>

#include <algorithm>
#include <cstdlib>

#include "engine/base/text.hpp"

namespace lockstep::formats {
namespace {

/// Whether any word of a name, in lower case, is among the `words`, which spaces separate.
bool has_word(std::string name, std::string_view words) {
  for (char& c : name) c = c >= 'A' && c <= 'Z' ? char(c - 'A' + 'a') : c;
  const std::vector<std::string> own = split(name, "_-. 0123456789");
  return std::ranges::find_first_of(own, split(words, " ")) != own.end();
}

bool is_text(const std::string& start) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(start.data());
  const uint8_t* invalid = u8_check(bytes, start.size());
  // The last character may have been cut.
  return (!invalid || (invalid > bytes + 256 && invalid + 4 > bytes + start.size())) &&
         std::ranges::none_of(start, [](uint8_t byte) { return byte < '\t'; });
}

/// It is mostly numbers, as from numpy.savetxt, or has fractions under a name that suits results.
bool holds_results(const std::string& name, const std::string& text) {
  const std::vector<std::string> words = split(text, " \t\r\n,;:=[](){}\"'");
  size_t numbers = 0;
  bool fractions = false;
  for (const std::string& word : words) {
    char* end = nullptr;
    std::strtod(word.c_str(), &end);
    if (*end != '\0') continue;
    ++numbers;
    fractions = fractions || word.find_first_not_of("+-0123456789") != std::string::npos;
  }
  const char* results = "json jsonl output outputs result results loss logits metrics";
  return 2 * numbers > words.size() ||
         (fractions && has_word(name, results) && !name.ends_with(".log"));
}

}  // namespace

SkippedEntry other_file(const std::string& name, const OpenBytes& open, int64_t size) {
  if (size == 0) return without_numbers(name, "empty");
  const std::filesystem::path file = std::filesystem::path(name).filename();
  const std::string start = open()->read_string(0, std::min<int64_t>(size, 1 << 16));
  const bool data = has_word(file.extension(), "bin raw dat csv tsv");
  const bool settings = has_word(file, "config meta metadata settings");
  const bool note = has_word(file, "readme notes license") ||
                    (is_text(start) && (settings || !holds_results(file, start)));
  if (note && !data) return without_numbers(name, "a note");
  return {name, unknown_format, true, open, size};
}

bool is_bookkeeping(const std::string& attribute) {
  // Those of netCDF, MATLAB, HDF5's dimension scales and PyTables.
  for (const std::string_view start : {"_", "missing_value", "MATLAB_", "DIMENSION_LIST",
                                       "REFERENCE_LIST", "EXTDIM", "FIELD_", "FILTERS", "NROWS"}) {
    if (attribute.starts_with(start)) return true;
  }
  // These count only at the end: "step_time" is a duration, but "time_series" is data.
  return has_word(attribute, "timestamp created elapsed") ||
         has_word(attribute.substr(attribute.find_last_of("_-. ") + 1),
                  "time date duration seconds ms version seed pid threads");
}

}  // namespace lockstep::formats
