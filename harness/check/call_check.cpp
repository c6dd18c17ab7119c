#include "harness/check/call_check.hpp"

#include <algorithm>

#include "engine/plugin/plugin.hpp"

namespace lockstep {
namespace {

using Bytes = std::vector<std::byte>;

constexpr std::byte nan_byte{0xFF};  // a NaN in every real type
// Unlike the NaN that guards the inputs, so that copying one guard over another shows.
constexpr std::byte output_guard_byte{0xA5};

/// Memory on the backend, followed by a guard zone.
class Watched {
 public:
  Watched(Backend& backend, std::string name, Bytes contents, size_t guard_bytes, std::byte guard)
      : backend_(backend),
        name_(std::move(name)),
        size_(contents.size()),
        sent_(std::move(contents)) {
    sent_.resize(size_ + guard_bytes, guard);
    if (sent_.empty()) return;
    buffer_ = backend.allocate(sent_.size());
    backend.upload(sent_, buffer_.get());
  }

  void* memory() const { return buffer_.get(); }

  /// Reads it back, and reports any write that the kernel had no right to make.
  Bytes inspect(bool writable, Judgement& judgement) const {
    Bytes now(sent_.size());
    if (buffer_) backend_.download(memory(), now);
    const auto end = now.begin() + int64_t(size_);
    if (!std::equal(end, now.end(), sent_.begin() + int64_t(size_))) {
      judgement.fail(fmt::format("{}: the kernel wrote past its end", name_));
    }
    if (!writable && !std::equal(now.begin(), end, sent_.begin())) {
      judgement.fail(fmt::format("{}: the kernel changed this input", name_));
    }
    return now;
  }

 private:
  Backend& backend_;
  std::string name_;
  size_t size_;
  Bytes sent_;
  Buffer buffer_;
};

std::vector<Tensor> run_once(Backend& backend, const Plan& plan, const Call& call,
                             const Inputs& values, size_t guard_bytes, Judgement& judgement) {
  const OpDef& op = find_op(call.op);
  std::vector<Watched> buffers;
  std::vector<void*> inputs;
  std::vector<void*> outputs;
  std::vector<size_t> buffer_of_output;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const bool updated = std::ranges::count(op.outputs, op.inputs[i].name, &Port::name) > 0;
    buffers.emplace_back(backend, op.inputs[i].name,
                         Tensor(call.inputs[i], values[i].values).encode(), guard_bytes,
                         updated ? output_guard_byte : nan_byte);
    inputs.push_back(buffers.back().memory());
  }
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    if (op.updated_input(i) < 0) {
      buffers.emplace_back(backend, op.outputs[i].name, Bytes(call.outputs[i].bytes(), nan_byte),
                           guard_bytes, output_guard_byte);
    }
    buffer_of_output.push_back(op.updated_input(i) < 0 ? buffers.size() - 1 : op.updated_input(i));
    outputs.push_back(buffers[buffer_of_output.back()].memory());
  }
  const Watched workspace(backend, "workspace", Bytes(plan.workspace_bytes, nan_byte), guard_bytes,
                          output_guard_byte);

  plan.run({inputs, outputs, workspace.memory()});
  backend.synchronize();

  workspace.inspect(true, judgement);
  std::vector<Bytes> contents;
  contents.reserve(buffers.size());
  for (size_t i = 0; i < buffers.size(); ++i) {
    contents.push_back(buffers[i].inspect(std::ranges::count(buffer_of_output, i) > 0, judgement));
  }
  std::vector<Tensor> results;
  results.reserve(call.outputs.size());
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    results.push_back(Tensor::decode(call.outputs[i], contents[buffer_of_output[i]].data()));
  }
  return results;
}

}  // namespace

Trial make_trial(const Call& call, Inputs inputs, bool correlated) {
  Outputs expected = evaluate(call, inputs);
  const Regime regime = sums_are_exact(call, inputs) ? Regime::exact
                        : correlated                 ? Regime::correlated
                                                     : Regime::independent;
  return {call, std::move(inputs), std::move(expected), regime};
}

Judgement check_call(Backend& backend, const Kernel& kernel, const Trial& trial, bool guard_zones) {
  if (is_borrowed(backend, kernel)) return {.status = Status::unavailable};
  const Call& call = trial.call;
  const OpDef& op = find_op(call.op);
  const size_t guard_bytes = guard_zones ? 256 : 0;
  Judgement judgement;
  try {
    const Prepared prepared = backend.prepare(kernel, call);
    if (const auto* declined = std::get_if<Declined>(&prepared)) {
      return {.status = Status::declined, .details = {declined->reason}};
    }
    const Plan& plan = std::get<Plan>(prepared);
    const auto first = run_once(backend, plan, call, trial.inputs, guard_bytes, judgement);
    const auto second = run_once(backend, plan, call, trial.inputs, guard_bytes, judgement);
    for (size_t i = 0; i < first.size(); ++i) {
      const std::string& name = op.outputs[i].name;
      judgement.add(name, compare(trial.expected[i], first[i], kernel.numerics, trial.regime));
      if (identical(first[i], second[i])) continue;
      judgement.add(name, compare(trial.expected[i], second[i], kernel.numerics, trial.regime));
      if (kernel.numerics.deterministic) {
        judgement.fail(name + ": two runs differ, though the kernel is declared deterministic");
      }
    }
  } catch (const BackendError& error) {
    judgement.fail(error.what());
  }
  return judgement;
}

}  // namespace lockstep
