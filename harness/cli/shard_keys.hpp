// What check, fuzz and gate write so that merge can tell which documents belong together.
#pragma once

#include "harness/check/check.hpp"
#include "harness/cli/catalog_options.hpp"

namespace lockstep::cli {

/// Adds `selection`, which every merged file must share, `setup`, which one device's shards must
/// share, and `shard`. It completes the first two with digests of the cases and the plug-ins.
void add_shard_keys(Json& document, const Shard& shard, const CatalogOptions& catalog,
                    Json selection, Json setup);

/// For lists whose order means nothing.
std::vector<std::string> sorted_set(std::vector<std::string> names);

}  // namespace lockstep::cli
