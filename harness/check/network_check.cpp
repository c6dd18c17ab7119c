#include "harness/check/network_check.hpp"

#include <algorithm>
#include <cmath>

#include "engine/plugin/plugin.hpp"
#include "harness/check/network_golden.hpp"
#include "harness/check/saved_call.hpp"

namespace lockstep {
namespace {

size_t fingerprint(const Call& call, const Kernel& kernel, const Inputs& inputs,
                   const std::vector<Tensor>& outputs) {
  const std::hash<std::string_view> hash;
  std::string parts = kernel.path + to_string(call);
  for (const std::vector<Tensor>* tensors : {&inputs, &outputs}) {
    for (const Tensor& tensor : *tensors) {
      const auto* bytes = reinterpret_cast<const char*>(tensor.values.data());
      parts += fmt::format(" {:x}", hash({bytes, tensor.values.size() * sizeof(double)}));
    }
  }
  return hash(parts);
}

/// Runs one call of a pass between a read of its inputs and a read of its outputs.
void judge_call(NetworkRun& run, int64_t pass, const Node& node, const Kernel& kernel,
                bool borrowed, const std::function<void()>& issue, Result& result) {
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

  // Partial plug-ins make the same borrowed calls bit for bit, and the oracle is most of their
  // time.
  thread_local std::map<size_t, double> used_by_passed_calls;
  const size_t key = borrowed ? fingerprint(node.call, kernel, inputs, outputs) : 0;
  if (borrowed && used_by_passed_calls.contains(key)) {
    judgement.used = std::max(judgement.used, used_by_passed_calls.at(key));
    return;
  }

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
  if (borrowed && !judgement.failed()) used_by_passed_calls[key] = judgement.used;
  if (judgement.failed() && !result.call) {
    result.call = std::make_shared<SavedCall>(SavedCall{node.call, std::move(inputs)});
  }
}

/// The last training step and the inference pass, whose tensors are still in memory at the end.
std::vector<Snapshot> run_to_end(NetworkRun& run, const Executor::Observer& observer) {
  for (int64_t pass = 0; pass < run.passes(); ++pass) run.run(pass, observer);
  return {run.snapshot(run.passes() - 2), run.snapshot(run.passes() - 1)};
}

}  // namespace

bool exercises_preferred_row(const NetworkTrial& trial) {
  if (trial.preferred_path.empty()) return true;
  NetworkRun run(trial.backend, trial.test, trial.preferred_path);
  return run.executor(0).uses(trial.preferred_path) ||
         run.executor(run.passes() - 1).uses(trial.preferred_path);
}

std::vector<Result> check_isolated(const NetworkTrial& trial) {
  NetworkRun run(trial.backend, trial.test, trial.preferred_path);
  std::vector<Result> results;
  std::map<const Node*, size_t> result_of;
  for (int64_t pass = 0; pass < run.passes(); ++pass) {
    run.run(pass, [&](const Node& node, const Kernel& kernel, const auto& issue) {
      if (result_of.emplace(&node, results.size()).second) {
        results.push_back({.op = node.call.op, .kernel = kernel.path, .layer = node.layer});
      }
      Result& result = results[result_of[&node]];
      judge_call(run, pass, node, kernel, is_borrowed(trial.backend, kernel), issue, result);
      // One layer is enough to show a row's fault, and a large network's tensors fill a disk.
      const auto same_row = [&](const Result& other) {
        return other.call && other.op == result.op && other.kernel == result.kernel;
      };
      if (result.call && std::ranges::count_if(results, same_row) > 1) result.call.reset();
    });
  }
  return results;
}

Judgement check_free(const NetworkTrial& trial) {
  return judge_snapshots(NetworkRun(trial.backend, trial.test, trial.preferred_path).run_all(),
                         trial.golden);
}

Judgement check_unobserved(const NetworkTrial& trial) {
  NetworkRun run(trial.backend, trial.test, trial.preferred_path);
  const std::vector<Snapshot> unobserved = run_to_end(run, {});
  Judgement judgement = judge_snapshots(unobserved, trial.golden);
  if (!run.executor(0).deterministic() || !run.executor(run.passes() - 1).deterministic()) {
    return judgement;
  }

  NetworkRun twin(trial.backend, trial.test, trial.preferred_path);
  const std::vector<Snapshot> observed =
      run_to_end(twin, [&](const Node&, const Kernel&, const auto& issue) {
        issue();
        trial.backend.synchronize();
      });
  for (size_t pass = 0; pass < observed.size(); ++pass) {
    const auto name = first_different(unobserved[pass], observed[pass]);
    if (!name) continue;
    judgement.fail(fmt::format(
        "{} in {} differs from a run that waited after every call, though every kernel is declared "
        "deterministic: look for a race",
        *name, observed[pass].pass));
    break;
  }
  return judgement;
}

}  // namespace lockstep
