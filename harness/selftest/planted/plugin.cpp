// Turns the entries into a chain of backends.

#include <algorithm>
#include <map>

#include "planted.hpp"

namespace planted {
namespace {

std::vector<Entry>& entries() {
  static std::vector<Entry> all;
  return all;
}

LockstepKernel kernel_of(const Entry& entry) {
  return {.op = entry.op,
          .op_version = 1,
          .name = "loops",
          .types = entry.types,
          .flags = entry.flags,
          .data = &entry,
          .prepare = [](const LockstepCall* call, LockstepPlan* plan) -> const char* {
            plan->state = new Memory;
            plan->workspace_bytes = call->outputs[0].count * sizeof(float);
            return nullptr;
          },
          .run = [](const LockstepRun* run) -> const char* {
            static_cast<const Entry*>(run->plan->data)->kernel(Run(*run));
            return nullptr;
          },
          .release = [](LockstepPlan* plan) { delete static_cast<Memory*>(plan->state); }};
}

struct Tables {
  std::map<std::string_view, std::vector<LockstepKernel>> kernels;
  std::vector<LockstepBackend> backends;

  Tables() {
    for (const Entry& entry : entries()) {
      if (!kernels.contains(entry.name)) {
        backends.push_back({LOCKSTEP_PLUGIN_VERSION, entry.name, entry.description});
      }
      kernels[entry.name].push_back(kernel_of(entry));
    }
    for (LockstepBackend& backend : backends) {
      backend.kernels = kernels[backend.name].data();
      backend.kernel_count = int32_t(kernels[backend.name].size());
      if (&backend != &backends.back()) backend.next = &backend + 1;
    }
  }
};

}  // namespace

Plant::Plant(std::initializer_list<Entry> added) { entries().insert(entries().end(), added); }

}  // namespace planted

const LockstepBackend* lockstep_plugin() {
  static const planted::Tables tables;
  return tables.backends.data();
}
