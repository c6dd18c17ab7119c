// Exactly which elements of a tensor are wrong, as a short text. docs/cases.md describes it.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/hash.hpp"

namespace lockstep {

class Places {
 public:
  /// `index` is flat and row-major, and above all earlier ones.
  void add(int64_t index);
  /// "none", "0-8, 17", or for too many ranges to read, "412 with checksum 3fa9…".
  std::string text() const;

 private:
  std::vector<std::pair<int64_t, int64_t>> ranges_;
  int64_t count_ = 0;
  Hash hash_;
};

bool names_places(const std::string& text);

/// Whether each of those found is listed. A checksum stands only for its very set.
bool places_lie_within(const std::string& found, const std::string& listed);

}  // namespace lockstep
