#include "harness/tensors/other_files.hpp"

#include <unistr.h>

#include <algorithm>
#include <cstdlib>

#include "engine/base/text.hpp"
#include "harness/tensors/formats.hpp"

namespace lockstep::formats {
namespace {

/// What says how a run was set up, and so differs between two correct ones.
constexpr std::string_view setup_words =
    "config configuration cfg meta metadata settings args options hparams params manifest info run "
    "env environment requirements version versions device backend framework provider platform host "
    "hostname dtype precision command cmd commit path date time timestamp created description";

bool is_text(const std::string& start) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(start.data());
  const uint8_t* invalid = u8_check(bytes, start.size());
  // The last character may have been cut.
  return (!invalid || (invalid > bytes + 256 && invalid + 4 > bytes + start.size())) &&
         std::ranges::none_of(start, [](uint8_t byte) { return byte < '\t'; });
}

bool is_number(const std::string& word) {
  char* end = nullptr;
  std::strtod(word.c_str(), &end);
  return *end == '\0';
}

/// As in `"val_loss": 0.3`, but not `"loss": "mse"` or `"loss_scale": 128`.
bool states_a_score(const std::string& key, const std::string& value) {
  return is_number(value) &&
         has_word(key.substr(key.rfind('_') + 1),
                  "loss accuracy acc perplexity score scores logits predictions");
}

}  // namespace

bool has_word(std::string name, std::string_view words) {
  for (char& c : name) c = c >= 'A' && c <= 'Z' ? char(c - 'A' + 'a') : c;
  const std::vector<std::string> own = split(name, "_-. /@0123456789");
  return std::ranges::find_first_of(own, split(words, " ")) != own.end();
}

bool names_a_result(const std::string& name) {
  return has_word(name,
                  "out output outputs result results loss losses logits probs metrics score scores "
                  "acc accuracy pred preds predicted prediction predictions generated decoded");
}

SkippedEntry other_file(const std::string& name, const OpenBytes& open, int64_t size) {
  if (size == 0) return without_numbers(name, "empty");
  const std::filesystem::path file = std::filesystem::path(name).filename();
  const std::string start = open()->read_string(0, std::min<int64_t>(size, 1 << 16));
  const std::vector<std::string> words = split(start, " \t\r\n,;:=[](){}\"'");
  const auto numbers = size_t(std::ranges::count_if(words, is_number));
  const bool table = numbers > 3 && numbers > 9 * (words.size() - numbers);
  const bool data = table || has_word(file.extension(), "bin raw dat csv tsv");
  const std::string stem = file.stem();
  const std::string ending = stem.substr(stem.find_last_of("_-") + 1) + file.extension().string();
  const bool log =
      is_text(start) && (has_word(ending, "log stdout stderr") || has_word(stem, "nohup slurm"));
  const bool prose =
      log || has_word(file, "readme notes license") || has_word(file.extension(), "md rst");
  // "output.log" is what a program printed, but "loss.log" is a result.
  const bool result = names_a_result(file) && !(log && has_word(file, "out output"));
  const bool scores = !prose && std::ranges::adjacent_find(words, states_a_score) != words.end();
  const bool note = prose || (is_text(start) && has_word(file, setup_words));
  const bool script = has_word(file.extension(), "py sh ipynb");
  if (script || (note && !data && !result && !scores)) return without_numbers(name, "a note");
  const bool counts_alone =
      data || result || scores || !is_text(start) || 2 * numbers > words.size();
  return {name, unknown_format, true, open, size, "", counts_alone};
}

SkippedEntry strings(const std::string& name, std::string text) {
  const std::string own = name.substr(name.rfind('/') + 1);
  const bool result = names_a_result(own);
  const bool setting = has_word(own.substr(own.rfind('_') + 1), "path dir name names");
  if (setting || (!result && has_word(name, setup_words))) return without_numbers(name, "a note");
  const int64_t size = std::ssize(text);
  const OpenBytes open = [bytes = std::move(text)] { return memory_source(bytes); };
  return {name, "text", true, open, size, "", result};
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
