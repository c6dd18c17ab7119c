#include "engine/backends/device/device.hpp"

#include <algorithm>
#include <cstdlib>

namespace lockstep {
namespace {

/// Every kernel strides over the work that lies beyond its grid. A small LOCKSTEP_MAX_GROUPS makes
/// small cases do so, which lets a race checker see it.
int64_t max_groups() {
  constexpr int64_t fills_any_gpu = 8192;
  const char* limit = std::getenv("LOCKSTEP_MAX_GROUPS");
  return limit ? std::clamp<int64_t>(std::strtol(limit, nullptr, 10), 1, fills_any_gpu)
               : fills_any_gpu;
}

}  // namespace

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
  return {device.launcher(function), std::min(groups, max_groups())};
}

}  // namespace lockstep
