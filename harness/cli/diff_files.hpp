// The flags of `diff` that say how to read and pair the two dumps, and which holds the logits.
#pragma once

#include "harness/cli/command.hpp"
#include "harness/diff/diff.hpp"
#include "harness/diff/raw_tensors.hpp"

namespace lockstep::cli {

struct DiffFiles {
  RawOptions raw;
  std::string map_to_write;
  std::string logits;

  void define(Options& options);

  /// A map says which tensors belong together, so it is added to only on request.
  bool may_guess(const std::vector<NameRule>& map) const {
    return map.empty() || !map_to_write.empty();
  }

  std::pair<Dump, Dump> open(Dump expected, const std::string& actual,
                             const std::vector<NameRule>& map, Dump* noise) const;

  /// Measures the logits and writes the map. It may throw, so it comes before the verdict is
  /// printed, and returns the lines to print after that.
  std::vector<std::string> finish(const DiffReport& diff, Checklist& items, Json& document) const;
};

}  // namespace lockstep::cli
