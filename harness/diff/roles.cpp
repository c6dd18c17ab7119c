#include "harness/diff/roles.hpp"

#include <set>

#include "harness/diff/matching.hpp"

namespace lockstep {

std::string bare_name(std::string_view name) {
  constexpr std::string_view filler = "0123456789/";
  std::string text = spelling_of(name);
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? char(c - 'A' + 'a') : c;
  text.erase(text.find_last_not_of(filler) + 1);
  return text.erase(0, text.find_first_not_of(filler));
}

bool names_the_input(std::string_view name) {
  static const std::set<std::string> usual{
      "input", "inputs", "input/ids",    "input/tensor",   "input/image",    "input/data",
      "image", "images", "pixel/values", "input/features", "tokens",         "pixels",
      "data",  "x",      "model/input",  "input/values",   "attention/mask", "token/type/ids"};
  return usual.contains(bare_name(name)) || bare_name(name.substr(0, name.find('/'))) == "inputs";
}

bool ends_in_input(std::string_view name) {
  return names_the_input(name) || names_the_input(name.substr(name.rfind('/') + 1));
}

bool names_what_is_fed(std::string_view name) {
  static const std::set<std::string> beside{"labels",       "target",     "targets",
                                            "position/ids", "input/mask", "decoder/input/ids"};
  return (names_the_input(name) && bare_name(name) != "data") || beside.contains(bare_name(name));
}

bool names_the_output(std::string_view name) {
  static const std::set<std::string> usual{"output", "outputs", "out", "y", "logits", "loss"};
  return name.empty() || usual.contains(bare_name(name));
}

}  // namespace lockstep
