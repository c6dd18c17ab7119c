// Writes the known deviations that would excuse a run's failures, and nothing else.
#pragma once

#include <filesystem>
#include <map>

#include "harness/cases/known.hpp"
#include "harness/results/checklist.hpp"

namespace lockstep {

struct KnownRequest {
  std::filesystem::path file;  ///< What it already holds stays as it is.
  std::string reason;  ///< If it is empty, no check takes the entries until it is filled in.
  std::map<std::string, std::string> seen_with;  ///< By backend.
};

struct KnownWritten {
  int64_t entries = 0;   ///< Those that are new.
  int64_t failures = 0;  ///< Those that the file now covers.
  int64_t without_reason = 0;
};

/// Lists each failure, as passed if the file now covers it, or else as not judged.
KnownWritten write_known_deviations(const std::vector<Result>& results, const KnownRequest& request,
                                    Checklist& list);

}  // namespace lockstep
