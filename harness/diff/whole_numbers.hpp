// Whole numbers among floats, such as the class ids in a detector's table, must be equal.
#pragma once

#include <optional>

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

}  // namespace lockstep
