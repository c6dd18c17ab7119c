#include "harness/compare/places.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <span>

#include "engine/base/text.hpp"

namespace lockstep {
namespace {

constexpr size_t most_place_ranges = 16;

using PlaceRanges = std::vector<std::pair<int64_t, int64_t>>;

/// In order, with neighbours joined.
std::optional<PlaceRanges> place_ranges_in(const std::string& text) {
  if (text == "none") return PlaceRanges();
  PlaceRanges ranges;
  for (const std::string& part : split(text, ", ")) {
    const char* end = part.data() + part.size();
    int64_t first = -1;
    auto read = std::from_chars(part.data(), end, first);
    int64_t last = first;
    if (read.ptr != end && *read.ptr == '-') read = std::from_chars(read.ptr + 1, end, last);
    if (read.ec != std::errc() || read.ptr != end || first < 0 || last < first) return std::nullopt;
    ranges.emplace_back(first, last);
  }
  if (ranges.empty()) return std::nullopt;
  std::ranges::sort(ranges);
  PlaceRanges joined;
  for (const auto& range : ranges) {
    if (joined.empty() || range.first - 1 > joined.back().second) joined.push_back(range);
    joined.back().second = std::max(joined.back().second, range.second);
  }
  return joined;
}

}  // namespace

void Places::add(int64_t index) {
  ++count_;
  hash_.add(std::as_bytes(std::span(&index, 1)));
  if (!ranges_.empty() && ranges_.back().second + 1 == index) {
    ranges_.back().second = index;
  } else if (ranges_.size() <= most_place_ranges) {
    ranges_.emplace_back(index, index);
  }
}

std::string Places::text() const {
  if (ranges_.size() > most_place_ranges) {
    return fmt::format("{} with checksum {:016x}", count_, hash_.value());
  }
  std::vector<std::string> parts;
  parts.reserve(ranges_.size());
  for (const auto& [first, last] : ranges_) {
    parts.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
  }
  return parts.empty() ? "none" : join(parts);
}

bool names_places(const std::string& text) {
  return place_ranges_in(text) || text.find(" with checksum ") != std::string::npos;
}

bool places_lie_within(const std::string& found, const std::string& listed) {
  const std::optional<PlaceRanges> inner = place_ranges_in(found);
  const std::optional<PlaceRanges> outer = place_ranges_in(listed);
  // With no element outside its tolerance, the fault is in them all, and is another one.
  if (!inner || !outer || inner->empty()) return found == listed;
  return std::ranges::all_of(*inner, [&](const auto& range) {
    return std::ranges::any_of(*outer, [&](const auto& around) {
      return around.first <= range.first && range.second <= around.second;
    });
  });
}

}  // namespace lockstep
