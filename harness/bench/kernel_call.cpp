#include "harness/bench/kernel_call.hpp"

#include "harness/run/call_check.hpp"

namespace lockstep {

KernelCall::KernelCall(Backend& backend, const Kernel& kernel, Call call, Inputs values, Plan plan,
                       bool correlated)
    : backend_(backend),
      kernel_(kernel),
      call_(std::move(call)),
      values_(std::move(values)),
      plan_(std::move(plan)),
      correlated_(correlated) {
  work = work_of(call_);
  label = to_string(call_);
  for (size_t i = 0; i < call_.inputs.size(); ++i) {
    inputs_.push_back(allocate(call_.inputs[i].bytes()));
    backend.upload(Tensor(call_.inputs[i], values_[i].values).encode(), inputs_.back());
  }
  for (size_t i = 0; i < call_.outputs.size(); ++i) {
    const int updated = find_op(call_.op).updated_input(i);
    outputs_.push_back(updated < 0 ? allocate(call_.outputs[i].bytes()) : inputs_[updated]);
  }
  if (plan_.workspace_bytes > 0) workspace_ = allocate(plan_.workspace_bytes);
}

Judgement KernelCall::verify() {
  return check_call(backend_, kernel_,
                    with_recurring_errors(make_trial(call_, values_, correlated_)));
}

}  // namespace lockstep
