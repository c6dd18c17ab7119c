#pragma once

#include "engine/core/kernel.hpp"

namespace lockstep::cpu {

/// Lets a kernel that knows only f32 take f16 and bf16: such inputs are widened into the workspace,
/// and such outputs are rounded once on their way out of it.
Kernel in_any_storage(Kernel kernel);

}  // namespace lockstep::cpu
