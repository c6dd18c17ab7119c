// Compares two runs of `check` row by row.
#pragma once

#include "harness/gate/record.hpp"

namespace lockstep::gate {

/// "conv2d on cpu/im2col"
std::string row_name(const Checked& row);
/// The first few, and how many more there are.
std::string some_of(const std::vector<std::string>& names);

/// Fails each row that no longer runs a case, or is newly excused from one.
void add_coverage(const Checks& base, const Checks& head, Comparisons& all);
/// Fails each row that uses markedly more of its tolerance.
void add_error_drift(const Checks& base, const Checks& head, Comparisons& all);

}  // namespace lockstep::gate
