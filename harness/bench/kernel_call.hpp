#pragma once

#include "harness/bench/subject.hpp"

namespace lockstep {

/// One kernel's plan for one call, with memory of its own.
class KernelCall final : public Workload {
 public:
  KernelCall(Backend& backend, const Kernel& kernel, Call call, Inputs values, Plan plan,
             bool correlated = false);

  void run() override { plan_.run({inputs_, outputs_, workspace_}); }
  Judgement verify() override;
  Tensor output(size_t port) { return backend_.read(outputs_[port], call_.outputs[port]); }

 private:
  void* allocate(size_t bytes) { return buffers_.emplace_back(backend_.allocate(bytes)).get(); }

  Backend& backend_;
  const Kernel& kernel_;
  Call call_;
  Inputs values_;
  Plan plan_;
  bool correlated_;
  std::vector<Buffer> buffers_;
  std::vector<void*> inputs_;
  std::vector<void*> outputs_;
  void* workspace_ = nullptr;
};

}  // namespace lockstep
