// Measures the suite itself: which planted faults it catches, and which correct kernels it accuses.
#pragma once

#include <limits>
#include <optional>
#include <set>

#include "harness/check/check.hpp"
#include "harness/selftest/peers.hpp"

namespace lockstep {

/// One backend of the plug-in, and what the suite made of it.
struct PlantedKernel {
  std::string name;
  std::string kind;  ///< "honest", or a kind of fault.
  std::string description;
  std::set<std::string> ops;
  std::set<DType> types;

  int64_t checks = 0;  ///< On its own kernels.
  int64_t networks = 0;
  int64_t failures = 0;
  std::set<std::string> accused;  ///< The ops that failures name.
  std::optional<Result> first_failure;
  Suite needed = Suite::quick;  ///< The suite in which that came.
  int64_t calls_scored = 0;
  /// The calls that each peer fails. For a fault, only those on which it passes the correct twin.
  PerPeer<int64_t> peer_rejections{};

  bool correct() const { return kind == "honest"; }
  /// It would take this process with it.
  bool fatal() const { return kind == "crash" || kind == "hang"; }
  bool caught() const { return failures > 0; }
  bool located() const { return caught() && accused == ops; }
  bool as_it_should_be() const { return correct() ? checks > 0 && !caught() : located(); }
};

/// Reads each backend's kind from its description, "KIND: text". The correct ones come first.
std::vector<PlantedKernel> planted_kernels_of(const std::vector<std::string>& backends);

/// Those whose name, kind or op holds a filter, with the correct twins for their ops.
std::vector<PlantedKernel> select_planted(std::vector<PlantedKernel> planted_kernels,
                                          const std::vector<std::string>& filters);

struct Extent {
  Suite suite = Suite::quick;
  /// A kernel gets at most this many of the networks that use its ops, the smallest first.
  int64_t networks = std::numeric_limits<int64_t>::max();
};

/// Runs the cases of each kernel's ops, and the networks that use them. An op that has a fault
/// left uncaught by the quick suite then gets the full one. Throws InputError for a bad golden. A
/// fatal fault is checked in another process, to which `flags` give the cases and plug-ins.
void examine(std::vector<PlantedKernel>& planted_kernels, const Catalog& catalog,
             const Extent& extent, const std::vector<std::string>& flags, const Progress& progress);

/// Such as "was not caught".
std::string outcome_of(const PlantedKernel& planted);

void report_on(const std::vector<PlantedKernel>& planted_kernels, Json& document, Checklist& list);

}  // namespace lockstep
