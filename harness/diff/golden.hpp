// Keeps dumps as a golden, and compares a dump with a golden or with another dump.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "harness/diff/golden/changes.hpp"
#include "harness/diff/raw_tensors.hpp"

namespace lockstep {

struct DumpVerdict {
  Verdict verdict = Verdict::inconclusive;  ///< Never `error`.
  std::string first;                        ///< The first tensor that diverges, if one does.
  /// How it diverges, starting with its cause. Or else what could not be judged.
  std::vector<std::string> lines;
  std::string cause;  ///< Of `first`, as JSON spells it.
};

/// As `lockstep diff` with no flags. `expected` may be a golden. Throws InputError for bad input.
DumpVerdict compare_dump_files(const std::filesystem::path& expected,
                               const std::filesystem::path& actual);

/// The same verdict, of a comparison that has been made.
DumpVerdict verdict_of(const DiffReport& report, const Checklist& list);

/// As `open_dump_or_raw`, but a golden that has no sketch gives the dump that it keeps.
Dump open_values(const std::filesystem::path& path);

struct AcceptOptions {
  DiffOptions diff;  ///< To which an earlier golden adds what it remembers.
  RawOptions raw;
  std::optional<double> max_megabytes;
  DiffProgress progress = [](const std::string&, int64_t, int64_t) {};
};

struct Acceptance {
  DumpGolden golden;
  int64_t bytes = 0;
  bool written = false;                  ///< If not, the file had these very bytes.
  std::optional<GoldenChanges> changes;  ///< If there was a golden before.
  std::vector<std::string> warnings;
};

/// A dump is readable, but unfit: it disagrees with the first, or could never earn a pass.
struct DumpRefused : InputError {
  DumpRefused(std::string of_dump, DumpVerdict why, std::string reason);

  std::string dump;
  DumpVerdict found;
  std::string headline;
};

/// Stores the first dump's values, and the noise that the others show. Throws InputError, and
/// then leaves the file as it was.
Acceptance accept_dumps(const std::filesystem::path& golden,
                        const std::vector<std::filesystem::path>& dumps,
                        const AcceptOptions& options = {});

}  // namespace lockstep
