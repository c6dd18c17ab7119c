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

  std::vector<Pair> pairs;               ///< One for each expected tensor.
  std::vector<const DumpTensor*> extra;  ///< Actual tensors with no partner.
  std::vector<std::string> notes;        ///< How unequal names were paired.
  std::string order;                     ///< Where the order comes from.
  bool order_is_guess = false;
};

/// Throws InputError if a rule of the map names no tensor, or gives one two partners.
Matching match_tensors(const Dump& expected, const Dump& actual, const std::vector<NameRule>& map);

/// A name with its separators made alike: "a/b:0", "a.b" and "a_b" all give "a/b".
std::string spelling_of(std::string_view name);

}  // namespace lockstep
