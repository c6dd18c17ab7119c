#pragma once

#include "harness/check/goldens.hpp"
#include "harness/cli/command.hpp"

namespace lockstep::cli {

/// The filters, --cases and --golden, which several commands share.
struct CatalogOptions {
  std::vector<std::string> filters;
  std::string cases;
  std::string golden;

  void declare(Options& options);
  Catalog load(Console& console) const;
  /// The folder flags as given, to repeat in a command that is printed.
  std::string flags() const;
};

/// Says that a filter matches none of `ids`, and suggests a word that they do contain.
std::string unmatched_filter(const std::string& filter, const std::vector<std::string>& ids);

Progress progress_on(Console& console);

}  // namespace lockstep::cli
