#include "harness/bench/tuning.hpp"

#include <algorithm>
#include <cmath>

#include "engine/core/random.hpp"
#include "harness/bench/kernel_call.hpp"
#include "harness/bench/stopwatch.hpp"

namespace lockstep {
namespace {

Inputs random_inputs(const Call& call) {
  Random random(0, 0);
  Inputs inputs;
  for (const TensorType& type : call.inputs) {
    for (double& value : inputs.emplace_back(type).values) value = random.uniform(-1, 1);
  }
  return inputs;
}

/// Only a guard against a row that is plainly wrong at this size. `check` judges the rows.
bool agree(const Tensor& first, const Tensor& other, bool coarse) {
  double difference = 0;
  double norm = 0;
  for (int64_t i = 0; i < first.count(); ++i) {
    difference += (first[i] - other[i]) * (first[i] - other[i]);
    norm += first[i] * first[i];
  }
  return std::sqrt(difference) <= (coarse ? 2e-2 : 1e-4) * std::sqrt(norm);
}

std::string fastest_row(Backend& backend, const Call& call, const Precision& precision) {
  const Inputs inputs = random_inputs(call);
  std::optional<Tensor> first;
  std::string fastest;
  double least = std::numeric_limits<double>::infinity();
  for (const Kernel& kernel : backend.kernels()) {
    if (kernel.op != call.op || !kernel.numerics.deterministic) continue;
    if (kernel.numerics.tf32 && !precision.tf32) continue;
    Prepared prepared = backend.prepare(kernel, call);
    if (!std::holds_alternative<Plan>(prepared)) continue;
    KernelCall trial(backend, kernel, call, inputs, std::get<Plan>(std::move(prepared)));
    trial.run();
    if (!first) first = trial.output(0);
    if (!agree(*first, trial.output(0), precision != Precision{})) continue;
    std::vector<double> laps(4);
    for (double& lap : laps) lap = time_on(backend, [&] { trial.run(); }).steady;
    if (lower_quartile(laps) >= least) continue;
    least = lower_quartile(laps);
    fastest = kernel.path;
  }
  return fastest;
}

}  // namespace

void add_fastest_rows(Backend& backend, const Graph& graph, Placement& rows) {
  for (const Node& node : graph.nodes()) {
    const std::string call = to_string(node.call);
    if (!node.call.op.starts_with("conv2d") || rows.contains(call)) continue;
    const std::string row = fastest_row(backend, node.call, graph.precision());
    if (!row.empty()) rows[call] = row;
  }
}

}  // namespace lockstep
