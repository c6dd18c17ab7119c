// Presents a plug-in's tables as a Backend and its kernels. The tables have been validated.
#pragma once

#include "engine/core/backend.hpp"
#include "lockstep/plugin.h"

namespace lockstep::plugin {

/// The device's stream, which is closed when its last user goes. Null on the host.
using Stream = std::shared_ptr<void>;

inline std::span<const LockstepKernel> kernels_of(const LockstepBackend& table) {
  return {table.kernels, size_t(table.kernel_count)};
}

Kernel adapt_kernel(const LockstepBackend& table, const LockstepKernel& kernel,
                    const Stream& stream);

/// Throws Unavailable if its device does not open.
std::unique_ptr<Backend> open(const LockstepBackend& table);

}  // namespace lockstep::plugin
