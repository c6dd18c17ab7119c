// Pairs the tensors of two dumps, and puts the pairs in order.
#pragma once

#include <map>

#include "harness/diff/name_map.hpp"
#include "harness/tensors/dump.hpp"

namespace lockstep {

/// What shows that two tensors belong together. All but the first are guesses.
enum class PairedBy : uint8_t { name, values, place };

/// It points into the two dumps.
struct Matching {
  struct Pair {
    const DumpTensor* expected = nullptr;
    const DumpTensor* actual = nullptr;  ///< Null if it is missing.
    bool left_out = false;               ///< By the map, or because it is `unpaired`.
    PairedBy by = PairedBy::name;
    bool may_be_swapped = false;  ///< With another of its shape, for all that the order shows.
    bool tentative = false;       ///< They may be different things, so a difference is no failure.
  };

  std::vector<Pair> pairs;               ///< One for each expected tensor and attribute.
  std::vector<const DumpTensor*> extra;  ///< Actual tensors with no partner.
  std::vector<std::string> notes;        ///< How unequal names were paired.
  std::string order;                     ///< Where the order comes from.
  bool order_is_guess = false;
  std::vector<std::string> left_out;  ///< The patterns that the map gives "-".
  /// Tensors of either side that a guess left over, and that are therefore neither plainly missing
  /// nor plainly extra. Each maps to the paired tensor whose values it repeats, or to null.
  std::map<const DumpTensor*, const DumpTensor*> unpaired;

  /// Attributes do not count.
  bool any_in_common() const;
  bool leaves_out(std::string_view name) const;
  /// The same for an actual tensor, whose name may have other separators or another prefix.
  bool leaves_out_partner(std::string_view name) const;
};

/// Whether the order of saving, or else numbers in the names, give the order of its tensors.
bool order_is_known(const Dump& dump);

struct GuessOptions {
  bool only_common = false;  ///< The user expects tensors that only one side has.
};

/// With `guess`, tensors whose names have no partner are paired by shape, values and order.
/// Throws InputError if a rule of the map names no tensor, or gives one two partners.
Matching match_tensors(const Dump& expected, const Dump& actual, const std::vector<NameRule>& map,
                       const GuessOptions* guess = nullptr);

/// A name with its separators made alike: "a/b:0", "a.b" and "a_b" all give "a/b".
std::string spelling_of(std::string_view name);

}  // namespace lockstep
