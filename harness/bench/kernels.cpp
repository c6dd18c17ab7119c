#include <algorithm>
#include <map>

#include "engine/backends/backends.hpp"
#include "engine/plugin/plugin.hpp"
#include "harness/bench/kernel_call.hpp"
#include "harness/cases/network_run.hpp"

namespace lockstep {
namespace {

/// The oracle takes a second or two over a call of this size.
constexpr Work affordable{.flops = 5e8, .bytes = 4e7};

struct Candidate {
  Call call;
  std::function<Inputs()> make_inputs;
  bool correlated = false;
  bool from_network = false;
};

/// What a call is given in the first training step.
Inputs inputs_in_network(const NetworkCase& test, size_t position) {
  const std::unique_ptr<Backend> cpu = open_backend("cpu");
  NetworkCase on_cpu = test;
  on_cpu.precision.tf32 = false;
  NetworkRun run(*cpu, on_cpu);
  Inputs inputs;
  size_t next = 0;
  run.run(0, [&](const Node& node, const Kernel&, const auto& issue) {
    if (next < position) issue();
    if (next++ != position) return;
    for (const ValueId id : node.inputs) inputs.push_back(run.executor(0).read(id));
  });
  return inputs;
}

/// By op, the best first.
std::map<std::string, std::vector<Candidate>> find_candidates(const Catalog& catalog,
                                                              Precision precision) {
  std::map<std::string, std::vector<Candidate>> by_op;
  const auto offer = [&](Candidate candidate) {
    const Work work = work_of(candidate.call);
    if (candidate.call.storage != precision.storage) return;
    if (work.flops > affordable.flops || work.bytes > affordable.bytes) return;
    by_op[candidate.call.op].push_back(std::move(candidate));
  };
  for (const CaseFile& file : catalog.files) {
    for (const OpCase& test : file.ops) {
      if (test.suite != Suite::huge) offer({test.call, test.make_inputs, test.correlated});
    }
    if (file.networks.empty()) continue;
    const NetworkCase test = full_batch_case(file, precision);
    const Model model = build_model(*test.network, {Mode::training, test.batch, precision});
    size_t position = 0;
    for (const Node& node : model.graph.nodes()) {
      offer({node.call, [test, at = position++] { return inputs_in_network(test, at); }, false,
             true});
    }
  }
  for (auto& [op, candidates] : by_op) {
    std::ranges::stable_sort(candidates, std::greater(), [](const Candidate& candidate) {
      return std::pair(candidate.from_network, work_of(candidate.call).flops);
    });
  }
  return by_op;
}

std::unique_ptr<Workload> first_accepted(Backend& backend, const Kernel& kernel,
                                         const std::vector<Candidate>& candidates) {
  std::string reason = "no network or case calls its op in this type";
  for (const Candidate& candidate : candidates) {
    Prepared prepared = backend.prepare(kernel, candidate.call);
    if (auto* plan = std::get_if<Plan>(&prepared)) {
      return std::make_unique<KernelCall>(backend, kernel, candidate.call, candidate.make_inputs(),
                                          std::move(*plan), candidate.correlated);
    }
    reason = std::get<Declined>(prepared).reason;
  }
  throw Unavailable(reason);
}

}  // namespace

std::vector<Subject> kernel_subjects(const Catalog& catalog, Backend& backend,
                                     Precision precision) {
  const auto candidates = std::make_shared<std::map<std::string, std::vector<Candidate>>>(
      find_candidates(catalog, precision));
  std::vector<Subject> subjects;
  for (const Kernel& kernel : backend.kernels()) {
    if (!candidates->contains(kernel.op) || is_borrowed(backend, kernel)) continue;
    subjects.push_back({fmt::format("kernel/{}/{}", kernel.op, kernel.path), &backend,
                        [candidates, &backend, &kernel] {
                          return first_accepted(backend, kernel, candidates->at(kernel.op));
                        }});
  }
  std::ranges::stable_sort(subjects, {}, &Subject::name);
  return subjects;
}

}  // namespace lockstep
