// Whole numbers among floats, such as the class ids in a detector's table, must be equal.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "harness/compare/diagnose.hpp"
#include "harness/diff/scan.hpp"

namespace lockstep {

struct WrongWholeNumbers {
  int64_t count = 0;
  WorstElement first;
  Diagnosis diagnosis;
};

/// Looks at the whole tensor, and at each slice along a short axis. The two have one shape, and
/// `bits` is the precision of the narrowest type that either was computed or stored in.
std::optional<WrongWholeNumbers> find_wrong_whole_numbers(const DumpTensor& expected,
                                                          const DumpTensor& actual, int bits);

/// What a sketch keeps of a slice that is whole, and whose type has rounded none of its numbers.
struct WholeSliceHash {
  int64_t axis = -1;  ///< Or -1 for the whole tensor.
  int64_t index = 0;
  uint64_t hash = 0;
  int64_t zero_bits = 0;  ///< Behind the points of its distinct values.
};

std::vector<WholeSliceHash> hash_whole_slices(const DumpTensor& tensor, int bits);

/// The same rule, on the hashes of the two sides.
std::optional<Diagnosis> find_wrong_whole_numbers(std::span<const WholeSliceHash> expected,
                                                  std::span<const WholeSliceHash> actual);

}  // namespace lockstep
