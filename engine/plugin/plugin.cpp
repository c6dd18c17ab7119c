// Loads a library, validates its tables once, and registers its backends.

#include "engine/plugin/plugin.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <set>

#include "engine/backends/backends.hpp"
#include "engine/base/text.hpp"
#include "engine/core/op.hpp"
#include "engine/plugin/adapter.hpp"

namespace lockstep {
namespace {

constexpr uint32_t real_types = LOCKSTEP_F32 | LOCKSTEP_F16 | LOCKSTEP_BF16;
constexpr uint32_t known_flags =
    LOCKSTEP_NONDETERMINISTIC | LOCKSTEP_TF32 | LOCKSTEP_TENSOR_CORES | LOCKSTEP_SINGLE_CALLER;

std::map<std::string, const LockstepBackend*>& tables() {
  static std::map<std::string, const LockstepBackend*> by_name;
  return by_name;
}

void require_name(const char* name, std::string_view whose) {
  require(name && *name != 0, "{} has no name", whose);
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; };
  require(std::ranges::all_of(std::string_view(name), allowed) && *name != '-',
          "{} is named '{}', but a name holds only letters, digits, '_' and inner '-'", whose,
          name);
}

void validate(const LockstepKernel& kernel, const std::string& which) {
  require(kernel.op != nullptr, "{} has no op", which);
  require_name(kernel.name, which);
  require(kernel.op_version > 0, "{} has no op_version; {} is at version {}", which, kernel.op,
          op_version(kernel.op));
  require(kernel.run != nullptr, "{} has no run function", which);
  require((kernel.types & ~real_types) == 0, "{} has types other than f32, f16 and bf16", which);
  require((kernel.accumulator & ~real_types) == 0 && std::popcount(kernel.accumulator) <= 1,
          "{} has an accumulator that is not one of f32, f16 and bf16", which);
  require((kernel.flags & ~known_flags) == 0, "{} has unknown flags", which);
  require(kernel.algorithm <= LOCKSTEP_FFT, "{} has an unknown algorithm", which);
  // The tolerance of a transform is that of a plane, which only a convolution has.
  require(kernel.algorithm == LOCKSTEP_DIRECT || std::string_view(kernel.op).starts_with("conv"),
          "{} declares a convolution's algorithm for {}", which, kernel.op);
}

/// Returns a warning for each kernel of an unknown op, since a newer Lockstep may have it.
std::vector<std::string> validate_kernels(const LockstepBackend& table) {
  require(table.kernels && table.kernel_count > 0, "'{}' has no kernels", table.name);
  const std::vector<std::string> ops = op_names();
  std::set<std::tuple<std::string, std::string, int>> seen;
  std::vector<std::string> warnings;
  for (const LockstepKernel& kernel : plugin::kernels_of(table)) {
    const std::string which = fmt::format("kernel {} of '{}'", seen.size(), table.name);
    validate(kernel, which);
    require(seen.emplace(kernel.op, kernel.name, kernel.op_version).second,
            "{} is a second kernel of {} named '{}'", which, kernel.op, kernel.name);
    if (std::ranges::binary_search(ops, std::string(kernel.op))) continue;
    warnings.push_back(fmt::format("{}/{} is not checked: {}", table.name, kernel.name,
                                   unknown_name("op", kernel.op, ops)));
  }
  if (warnings.size() == seen.size()) throw InputError(warnings[0]);
  return warnings;
}

void add_backend(const LockstepBackend& table, LoadedPlugin& loaded) {
  require(table.version == LOCKSTEP_PLUGIN_VERSION,
          "it was built for version {} of the plug-in interface, and this is version {}; build it "
          "again with this Lockstep's plugin.h",
          table.version, LOCKSTEP_PLUGIN_VERSION);
  require_name(table.name, "a backend");
  const std::string name = table.name;
  require(std::ranges::count(loaded.backends, name) == 0, "it has two backends named '{}'", name);
  if (const LockstepDevice* d = table.device) {
    require(d->open && d->close && d->allocate && d->deallocate && d->upload && d->download &&
                d->synchronize,
            "the device of '{}' lacks one of its functions", name);
  }
  for (std::string& warning : validate_kernels(table)) {
    loaded.warnings.push_back(std::move(warning));
  }
  loaded.backends.push_back(name);
  if (is_plugin(name) && tables().at(name) == &table) return;
  require(!is_backend(name), "there already is a backend named '{}'", name);
  tables()[name] = &table;
  registered<BackendDef>().push_back({name, [&table] { return plugin::open(table); }});
}

}  // namespace

LoadedPlugin add_plugin(const LockstepBackend& table) {
  LoadedPlugin loaded;
  for (const LockstepBackend* each = &table; each; each = each->next) add_backend(*each, loaded);
  return loaded;
}

LoadedPlugin load_plugin(const std::filesystem::path& library) {
  try {
    require(std::filesystem::is_regular_file(library), "{}",
            std::filesystem::exists(library) ? "not a file" : "no such file");
    // A bare name would be searched for among the system's libraries.
    void* handle = dlopen(std::filesystem::absolute(library).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!handle) fail("it does not load as a shared library: {}", dlerror());
    const auto entry =
        reinterpret_cast<decltype(&lockstep_plugin)>(dlsym(handle, "lockstep_plugin"));
    require(entry != nullptr, "it is not a plug-in: it exports no C function lockstep_plugin");
    const LockstepBackend* table = entry();
    require(table != nullptr, "its lockstep_plugin returned NULL");
    return add_plugin(*table);
  } catch (const InputError& error) {
    fail("{}: {}", library.string(), error.what());
  }
}

bool is_plugin(const std::string& backend) { return tables().contains(backend); }

std::optional<std::vector<std::string>> ops_of_partial_plugin(const std::string& backend) {
  if (!is_plugin(backend) || tables().at(backend)->complete != 0) return std::nullopt;
  std::vector<std::string> ops = op_names();
  std::erase_if(ops, [&](const std::string& op) {
    return std::ranges::none_of(plugin::kernels_of(*tables().at(backend)),
                                [&](const LockstepKernel& kernel) { return kernel.op == op; });
  });
  return ops;
}

int op_version(std::string_view op) {
  int version = 1;
  for (const OpRevision& revision : registered<OpRevision>()) {
    if (revision.op == op) version = std::max(version, revision.version);
  }
  return version;
}

}  // namespace lockstep
