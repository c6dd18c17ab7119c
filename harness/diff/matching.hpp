// Pairs the tensors of two dumps, and puts the pairs in order.
#pragma once

#include "harness/diff/name_map.hpp"
#include "harness/tensors/dump.hpp"

namespace lockstep {

/// It points into the two dumps.
struct Matching {
  struct Pair {
    const DumpTensor* expected = nullptr;
    const DumpTensor* actual = nullptr;  ///< Null if it is missing.
    bool left_out = false;               ///< By the map.
  };

  std::vector<Pair> pairs;               ///< One for each expected tensor and attribute.
  std::vector<const DumpTensor*> extra;  ///< Actual tensors with no partner.
  std::vector<std::string> notes;        ///< How unequal names were paired.
  std::string order;                     ///< Where the order comes from.
  bool order_is_guess = false;
  std::vector<std::string> left_out;  ///< The patterns that the map gives "-".

  /// Attributes do not count.
  bool any_in_common() const;
  bool leaves_out(std::string_view name) const;
  /// The same for an actual tensor, whose name may have other separators or another prefix.
  bool leaves_out_partner(std::string_view name) const;
};

/// Whether the order of saving, or else numbers in the names, give the order of its tensors.
bool order_is_known(const Dump& dump);

/// Throws InputError if a rule of the map names no tensor, or gives one two partners.
Matching match_tensors(const Dump& expected, const Dump& actual, const std::vector<NameRule>& map);

/// A name with its separators made alike: "a/b:0", "a.b" and "a_b" all give "a/b".
std::string spelling_of(std::string_view name);

}  // namespace lockstep
