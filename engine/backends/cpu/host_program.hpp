#pragma once

#include "engine/backends/device/device.hpp"

namespace lockstep::cpu {

/// The shared device kernels, compiled as C++ for f32. They serve ops with no tuned kernel.
DeviceProgram& host_program();

}  // namespace lockstep::cpu
