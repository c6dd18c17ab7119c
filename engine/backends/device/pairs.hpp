#pragma once

#include "engine/backends/device/device.hpp"
#include "engine/core/shared_workspace.hpp"

namespace lockstep {

/// Pairs the kernels of an op and its gradient that are named "BACKEND/PATH".
struct PairedKernels {
  std::string op;
  std::string path;
  PairedPlans (*prepare)(const Device&, const Call& forward, const Call& gradient) = nullptr;
};

/// Nothing, unless such kernels are registered.
inline std::optional<PairedPlans> pair_kernels(DeviceProgram& program, const std::string& path,
                                               const Call& forward, const Call& gradient) {
  for (const PairedKernels& pair : registered<PairedKernels>()) {
    if (pair.op != forward.op || !path.ends_with("/" + pair.path)) continue;
    return pair.prepare({program, forward.storage}, forward, gradient);
  }
  return std::nullopt;
}

}  // namespace lockstep
