// What a hunt found, in words.
#pragma once

#include "bisect/bisect.hpp"

namespace lockstep::bisect {

/// A headline, and lines below it.
struct Statement {
  std::string headline;
  std::vector<std::string> details;
};

std::string describe(const Change& change, const Report& report);
Statement describe(const Culprit& culprit, const Report& report);
std::string describe(const Mended& mended, const Report& report);
Statement describe(const OpenQuestion& open, const Report& report);
/// With how large a change it could have missed.
Statement describe_all_clear(const Report& report);

}  // namespace lockstep::bisect
