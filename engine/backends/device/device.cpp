#include "engine/backends/device/device.hpp"

#include <algorithm>

namespace lockstep {

void DeviceBackend::add_shared_kernels() {
  for (const SharedKernel& shared : registered<SharedKernel>()) {
    const auto prepare = [this, &shared](const Call& call) -> Prepared {
      return shared.prepare(*this, call);
    };
    add_kernels({{shared.op, name() + "/" + shared.path, prepare, shared.numerics}});
  }
}

Launch Launch::per_item(DeviceBackend& device, const std::string& function, int64_t items) {
  return per_group(device, function, ceil_div(items, GROUP_SIZE));
}

Launch Launch::per_group(DeviceBackend& device, const std::string& function, int64_t groups) {
  // Enough to fill any GPU. Every kernel strides over the work that lies beyond its grid.
  constexpr int64_t max_groups = 8192;
  return {device.launcher(function), std::min(groups, max_groups)};
}

}  // namespace lockstep
