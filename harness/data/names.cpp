#include "harness/data/names.hpp"

#include <fmt/core.h>
#include <unicase.h>
#include <uninorm.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "engine/base/text.hpp"

namespace lockstep {
namespace {

std::string respelt_name(std::string_view name, bool fold) {
  const std::string spaced = join(split(name, " \t\r\n"), " ");
  const auto* bytes = reinterpret_cast<const uint8_t*>(spaced.data());
  size_t length = 0;
  const std::unique_ptr<uint8_t, decltype(&std::free)> result(
      fold ? u8_casefold(bytes, spaced.size(), nullptr, UNINORM_NFC, nullptr, &length)
           : u8_normalize(UNINORM_NFC, bytes, spaced.size(), nullptr, &length),
      std::free);
  if (!result) throw std::bad_alloc();
  return {result.get(), result.get() + length};
}

}  // namespace

std::string tidy_name(std::string_view name) { return respelt_name(name, false); }

std::string folded_name(std::string_view name) { return respelt_name(name, true); }

bool is_named_one_of(std::string_view name, std::string_view words) {
  return std::ranges::count(split(words, " "), folded_name(name)) > 0;
}

std::string some_names(const std::vector<std::string>& names) {
  constexpr size_t most = 12;
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min(names.size(), most); ++i) {
    shown.push_back(fmt::format("'{:.60}'", printable(names[i], " ")));
  }
  return join(shown) +
         (names.size() > most ? fmt::format(" and {} more", names.size() - most) : "");
}

}  // namespace lockstep
