#include "harness/tests/support.hpp"

#include "engine/backends/backends.hpp"

namespace lockstep {
namespace {

std::function<void(std::vector<Kernel>&)> planted_edit;

class PlantedBackend final : public HostBackend {
 public:
  PlantedBackend() : HostBackend("planted") {
    std::vector<Kernel> kernels = open_backend("cpu")->kernels();
    for (Kernel& kernel : kernels) kernel.path = replaced(kernel.path, "cpu", "planted");
    planted_edit(kernels);
    add_kernels(kernels);
  }
  std::map<std::string, std::string> describe() const override { return {{"device", "a test"}}; }
};

const Register<BackendDef> backend(BackendDef{
    "planted", []() -> std::unique_ptr<Backend> { return std::make_unique<PlantedBackend>(); }});

const Register<BackendDef> unplugged(BackendDef{
    "unplugged", []() -> std::unique_ptr<Backend> { throw Unavailable("there is no device"); }});

}  // namespace

Outcome lockstep(const std::vector<std::string>& arguments) {
  std::ostringstream out;
  std::ostringstream err;
  cli::Console console(out, err);
  const auto exit = int(cli::run(arguments, console));
  return {exit, out.str(), err.str()};
}

void plant(std::function<void(std::vector<Kernel>&)> edit) { planted_edit = std::move(edit); }

void plant(const std::string& op, const Fault& fault, DType storage) {
  plant([=](std::vector<Kernel>& kernels) {
    for (Kernel& kernel : kernels) {
      if (kernel.op != op) continue;
      kernel.prepare = [=, prepare = kernel.prepare](const Call& call) -> Prepared {
        Prepared prepared = prepare(call);
        if (call.storage != storage || !std::holds_alternative<Plan>(prepared)) return prepared;
        const Plan correct = std::get<Plan>(prepared);
        return Plan{[=](const Arguments& a) { fault(call, a, correct); }, correct.workspace_bytes};
      };
    }
  });
}

}  // namespace lockstep
