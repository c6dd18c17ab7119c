#include "harness/onnx/backend_run.hpp"

#include <algorithm>

namespace lockstep::model {
namespace {

/// The row that a network would get.
std::pair<const Kernel*, Plan> choose_kernel(const Backend& backend, const Call& call, bool tf32) {
  std::string reason = "it has no such op";
  for (const bool wants_tf32 : {tf32, false}) {
    for (const Kernel& kernel : backend.kernels()) {
      if (kernel.op != call.op || kernel.numerics.tf32 != wants_tf32) continue;
      Prepared prepared = backend.prepare(kernel, call);
      if (auto* plan = std::get_if<Plan>(&prepared)) return {&kernel, std::move(*plan)};
      reason = std::get<Declined>(prepared).reason;
    }
  }
  fail<Unsupported>("{} has no kernel for {}: {}", backend.name(), call.op, reason);
}

std::vector<Value> execute(Backend& backend, const Plan& plan, const Call& call,
                           const std::vector<Value>& values) {
  std::vector<Buffer> buffers;
  const auto upload = [&](std::span<const std::byte> bytes) {
    buffers.push_back(backend.allocate(bytes.size()));
    backend.upload(bytes, buffers.back().get());
    return buffers.back().get();
  };
  // A NaN in every real type, so that an element that is never written shows.
  const auto unwritten = [&](size_t size) { return upload(std::vector(size, std::byte{0xFF})); };
  std::vector<void*> inputs;
  std::vector<void*> outputs;
  inputs.reserve(values.size());
  for (const Value& value : values) {
    inputs.push_back(upload(std::as_bytes(std::span<const char>(to_onnx("", value).bytes))));
  }
  outputs.reserve(call.outputs.size());
  for (const TensorType& type : call.outputs) outputs.push_back(unwritten(type.bytes()));
  plan.run({inputs, outputs, plan.workspace_bytes > 0 ? unwritten(plan.workspace_bytes) : nullptr});
  backend.synchronize();

  std::vector<Value> results;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const TensorType& type = call.outputs[i];
    results.push_back(
        real_value(element_type_of(type.dtype), type.shape, backend.read(outputs[i], type).values));
  }
  return results;
}

/// Runs one node's calls on a backend, and judges each.
class JudgedMachine final : public Machine {
 public:
  JudgedMachine(Backend& backend, bool tf32, const NodeOracle& oracle, NodeResult& result)
      : backend_(backend), tf32_(tf32), oracle_(oracle), result_(result) {}

  std::vector<Value> run(const Call& call, const std::vector<Value>& inputs) override {
    // The oracle goes first, since kernels trust their indices.
    const auto step = oracle_.step(calls_++, call, inputs);
    const auto [kernel, plan] = choose_kernel(backend_, call, tf32_);
    result_.placement = Placement::backend;
    result_.kernels.push_back(fmt::format("{} on {}", call.op, kernel->path));
    std::vector<Value> outputs = execute(backend_, plan, call, inputs);

    Grade& grade = result_.grade;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const bool passed_so_far = !grade.failure;
      grade.compare(named_output(*result_.node), step->expected[i], step->regime, outputs[i],
                    kernel->numerics);
      if (!passed_so_far || !grade.failure) continue;
      grade.failure->details.push_back(fmt::format("that is '{}' of {} on {}",
                                                   find_op(call.op).outputs[i].name,
                                                   to_string(call), kernel->path));
    }
    return outputs;
  }

  static const std::string& named_output(const Node& node) {
    const auto named = std::ranges::find_if_not(node.outputs, &std::string::empty);
    return named == node.outputs.end() ? node.name : *named;
  }

 private:
  Backend& backend_;
  bool tf32_;
  const NodeOracle& oracle_;
  NodeResult& result_;
  size_t calls_ = 0;
};

/// The oracle's outputs in their own types, so that the nodes after a lost one are still checked.
std::vector<Value> stand_ins(const NodeOracle& oracle) {
  std::vector<Value> outputs = oracle.outputs();
  for (Value& y : outputs) y = y.real() ? value_from(y.type, y.shape, *y.floats) : y;
  return outputs;
}

}  // namespace

Values judge_nodes(const Baseline& baseline, const NodeJudge& judge, Run& run,
                   const Progress& progress) {
  const Model& model = baseline.model;
  Values values = baseline.inputs;
  bool overflowed = false;
  for (const Node& node : model.nodes) {
    progress("nodes on " + run.backend, std::ssize(run.nodes), std::ssize(model.nodes));
    NodeResult result{.node = &node};
    std::vector<Value> outputs;
    try {
      const std::vector<Value> inputs = inputs_of(model, node, values);
      const NodeOracle local(model, node, inputs);
      outputs = judge(inputs, local, result);
      result.measure(outputs, local, baseline.trace);
    } catch (const std::runtime_error& error) {
      // The oracle got through this node, so it is the backend's values that it cannot take.
      add_refusal(
          run.refusals, node,
          fmt::format("the values from {} stop the run here: {}", run.backend, error.what()));
      if (result.grade.failure) run.nodes.push_back(std::move(result));
      return {};
    }
    for (size_t i = 0; i < outputs.size() && !overflowed; ++i) {
      overflowed =
          outputs[i] && overflows(outputs[i], baseline.trace.at(node.outputs[i]), ElementType::f64);
      if (overflowed) run.notes.push_back("NaN or infinity first appears in " + node.title());
    }
    run.nodes.push_back(std::move(result));
    store_outputs(node, outputs, values);
    for (const std::string& name : node.last_uses) values.erase(name);
  }
  return values;
}

Run run_on_backend(const Baseline& baseline, Backend& backend, const Progress& progress) {
  Run run{.backend = backend.name(), .data = baseline.data};
  const auto judge = [&](const std::vector<Value>& inputs, const NodeOracle& local,
                         NodeResult& result) {
    const Node& node = *result.node;
    try {
      JudgedMachine machine(backend, baseline.tf32, local, result);
      return run_node(baseline.model, node, inputs, machine);
    } catch (const Unsupported& error) {
      result.placement = Placement::declined;
      add_refusal(run.refusals, node, error.what());
    } catch (const BackendError& error) {
      result.placement = Placement::backend;
      result.grade.fail({JudgedMachine::named_output(node), Cause::unknown, {error.what()}});
    }
    return stand_ins(local);
  };
  judge_outputs(baseline, judge_nodes(baseline, judge, run, progress), run);
  return run;
}

}  // namespace lockstep::model
