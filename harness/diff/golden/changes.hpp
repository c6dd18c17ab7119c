// What moves when a golden is accepted again.
#pragma once

#include "harness/diff/golden/golden_file.hpp"

namespace lockstep {

struct MovedTensor {
  std::string name;
  double error = 0;     ///< In norm, relative to the earlier golden's tensor.
  bool beyond = false;  ///< The earlier golden would have failed it.
  std::string became;   ///< "f32[4] to f16[4]", if its type, shape or name changed.
};

struct GoldenChanges {
  std::vector<MovedTensor> moved;  ///< In the order of the layers.
  std::vector<std::string> added;
  std::vector<std::string> removed;
  int64_t unchanged = 0;
  std::string first;                  ///< The first that moved beyond its tolerance,
  std::vector<std::string> findings;  ///< and how.
};

GoldenChanges changes_from(const DumpGolden& earlier, const Dump& now,
                           const DiffProgress& progress);

Json to_json(const GoldenChanges& changes);

}  // namespace lockstep
