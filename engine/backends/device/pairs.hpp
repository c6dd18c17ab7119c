#pragma once

#include "engine/backends/device/device.hpp"
#include "engine/core/shared_workspace.hpp"

namespace lockstep {

/// Pairs the rows of an op and its gradient that are named "BACKEND/PATH".
struct PairedRows {
  std::string op;
  std::string path;
  PairedPlans (*prepare)(const Device&, const Call& forward, const Call& gradient) = nullptr;
};

/// Nothing, unless such rows are registered.
inline std::optional<PairedPlans> pair_rows(DeviceProgram& program, const std::string& path,
                                            const Call& forward, const Call& gradient) {
  for (const PairedRows& rows : registered<PairedRows>()) {
    if (rows.op != forward.op || !path.ends_with("/" + rows.path)) continue;
    return rows.prepare({program, forward.storage}, forward, gradient);
  }
  return std::nullopt;
}

}  // namespace lockstep
