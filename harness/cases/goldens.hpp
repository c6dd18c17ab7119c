// Verifying and updating the goldens of a whole catalog.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/base/progress.hpp"
#include "harness/cases/catalog.hpp"
#include "harness/cases/golden_file.hpp"
#include "harness/results/checklist.hpp"

namespace lockstep {

/// Something about one golden that is, or was, not as it should be.
struct GoldenFinding {
  enum class Kind : uint8_t {
    unusable,  ///< Missing, stale or damaged.
    moved,     ///< The reference no longer gives the stored results.
    added,
    redefined,  ///< The case itself changed.
    removed,
  };
  Kind kind;
  std::filesystem::path file;
  std::string case_id;
  std::vector<std::string> details;
};

struct GoldenReport {
  int64_t cases = 0;  ///< How many were selected.
  std::vector<GoldenFinding> findings;
};

/// An id that `check` printed ends in the mode of checking, and selects the golden all the same.
bool selects_golden(const std::string& id, const std::vector<std::string>& filters);

/// The selected cases that have a golden.
std::vector<std::string> golden_ids(const Catalog& catalog,
                                    const std::vector<std::string>& filters);

/// Reads a case file's golden. Throws InputError, naming it, if it is missing, damaged or holds
/// cases that no longer exist.
GoldenFile read_golden(const CaseFile& file);

/// Holds the reference to every selected golden.
GoldenReport verify_goldens(const Catalog& catalog, const std::vector<std::string>& filters,
                            const Progress& progress, Checklist& list);

/// Records the selected cases that `verify_goldens` would object to. Other files are not touched.
GoldenReport update_goldens(const Catalog& catalog, const std::vector<std::string>& filters,
                            const Progress& progress);

}  // namespace lockstep
