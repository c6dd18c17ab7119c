#include "harness/check/network_check.hpp"

#include <algorithm>
#include <cmath>

#include "engine/plugin/plugin.hpp"
#include "harness/cases/network_golden.hpp"
#include "harness/run/saved_call.hpp"

namespace lockstep {
namespace {

/// Runs one call of a pass between a read of its inputs and a read of its outputs.
void judge_call(NetworkRun& run, int64_t pass, const Node& node, const Kernel& kernel,
                const std::function<void()>& issue, Result& result) {
  Judgement& judgement = result.judgement;
  Executor& executor = run.executor(pass);
  const Graph& graph = run.graph(pass);
  Inputs inputs;
  for (const ValueId id : node.inputs) inputs.push_back(executor.read(id));
  for (const ValueId id : node.outputs) {
    // The last step's values would hide an element that is never written.
    if (graph[id].role != Role::activation || !is_real(graph[id].type.dtype)) continue;
    executor.write(id, std::vector<double>(graph[id].type.count(), std::nan("")));
  }
  issue();
  std::vector<Tensor> outputs;
  outputs.reserve(node.outputs.size());
  for (const ValueId id : node.outputs) outputs.push_back(executor.read(id));

  Outputs expected;
  try {
    expected = evaluate(node.call, inputs);
  } catch (const InputError& error) {
    return judgement.fail(fmt::format("an earlier call spoiled its inputs: {}", error.what()));
  }
  for (size_t i = 0; i < expected.size(); ++i) {
    const ValueId id = node.outputs[i];
    const Comparison comparison =
        compare(expected[i], outputs[i], kernel.numerics, Regime::independent);
    judgement.add(fmt::format("{} in {}", graph[id].name, run.name(pass)), comparison);
    // Later calls get the right values. A gradient that trusts y would be blamed for a wrong one.
    if (!comparison.passed()) executor.write(id, expected[i].tensor(graph[id].type.dtype).values);
  }
  if (judgement.failed() && !result.call) {
    result.call = std::make_shared<SavedCall>(SavedCall{node.call, std::move(inputs)});
  }
}

/// Then calls visit(pass, id) for the tensors that are still in memory: those of the last training
/// step and of inference.
template <class Visit>
void run_to_end(NetworkRun& run, const Executor::Observer& observer, Visit visit) {
  for (int64_t pass = 0; pass < run.passes(); ++pass) run.run(pass, observer);
  for (const int64_t pass : {run.passes() - 2, run.passes() - 1}) {
    for (const ValueId id : run.results(pass)) visit(pass, id);
  }
}

/// It stands for the tensor's bits, so that two runs need not be in memory together.
size_t hash_of(std::span<const std::byte> bytes) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

}  // namespace

bool exercises_preferred_kernel(const NetworkTrial& trial) {
  if (trial.preferred_path.empty()) return true;
  return std::ranges::any_of(
      kernels_used(trial.backend, trial.test, trial.preferred_path),
      [&](const Kernel* kernel) { return kernel->path == trial.preferred_path; });
}

std::vector<Result> check_isolated(const NetworkTrial& trial) {
  NetworkRun run(trial.backend, trial.test, trial.preferred_path);
  std::vector<Result> results;
  std::map<const Node*, size_t> result_of;
  for (int64_t pass = 0; pass < run.passes(); ++pass) {
    run.run(pass, [&](const Node& node, const Kernel& kernel, const auto& issue) {
      if (is_borrowed(trial.backend, kernel)) return issue();  // it says nothing about a plug-in
      if (result_of.emplace(&node, results.size()).second) {
        results.push_back({.op = node.call.op, .kernel = kernel.path, .layer = node.layer});
      }
      Result& result = results[result_of[&node]];
      judge_call(run, pass, node, kernel, issue, result);
      // One layer is enough to show a kernel's fault, and a large network's tensors fill a disk.
      const auto same_kernel = [&](const Result& other) {
        return other.call && other.op == result.op && other.kernel == result.kernel;
      };
      if (result.call && std::ranges::count_if(results, same_kernel) > 1) result.call.reset();
    });
  }
  return results;
}

Judgement check_free(const NetworkTrial& trial) {
  NetworkRun run(trial.backend, trial.test, trial.preferred_path);
  return run_and_judge(run, trial.golden);
}

Judgement check_unobserved(const NetworkTrial& trial) {
  auto run = std::make_unique<NetworkRun>(trial.backend, trial.test, trial.preferred_path);
  FirstDivergence divergence;
  std::map<std::pair<int64_t, ValueId>, size_t> hashes;
  run_to_end(*run, {}, [&](int64_t pass, ValueId id) {
    const Value& value = run->graph(pass)[id];
    const std::vector<std::byte> bytes = run->executor(pass).read_bytes(id);
    const NamedTensor named{value.name, Tensor::decode(value.type, bytes.data())};
    divergence.add(run->name(pass), named, judge_tensor(run->name(pass), named, trial.golden));
    hashes[{pass, id}] = hash_of(bytes);
  });
  Judgement judgement = divergence.result();
  if (!run->executor(0).deterministic() || !run->executor(run->passes() - 1).deterministic()) {
    return judgement;
  }
  run.reset();

  NetworkRun twin(trial.backend, trial.test, trial.preferred_path);
  const auto wait_after_each = [&](const Node&, const Kernel&, const auto& issue) {
    issue();
    trial.backend.synchronize();
  };
  bool differs = false;
  run_to_end(twin, wait_after_each, [&](int64_t pass, ValueId id) {
    if (differs || hashes.at({pass, id}) == hash_of(twin.executor(pass).read_bytes(id))) return;
    differs = true;
    judgement.fail(fmt::format(
        "{} in {} differs from a run that waited after every call, though every kernel is declared "
        "deterministic: look for a race",
        twin.graph(pass)[id].name, twin.name(pass)));
  });
  return judgement;
}

}  // namespace lockstep
