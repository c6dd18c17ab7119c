// Gives a type and a shape to the files that hold only elements: from flags, or from the partner.
#pragma once

#include "harness/diff/name_map.hpp"
#include "harness/tensors/dump.hpp"

namespace lockstep {

/// Each is "VALUE" for every raw file, or "NAME=VALUE", where the name may hold "*".
struct RawOptions {
  std::vector<std::string> types;   ///< "f16"
  std::vector<std::string> shapes;  ///< "1,-1,768"
};

/// Turns the raw files of the dumps into tensors. One whose type nothing gives stays skipped.
/// Throws InputError if a size does not fit, or if a dump is left with no tensor.
void read_raw_files(Dump& expected, Dump& actual, const std::vector<NameRule>& map,
                    const RawOptions& options, Dump* noise = nullptr);

}  // namespace lockstep
