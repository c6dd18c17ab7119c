#include "engine/backends/cuda/graph.hpp"

namespace lockstep::cuda {
namespace {

constexpr std::string_view action = "building a graph";

std::vector<Descriptor> suggestions_for(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (unsupported(cudnnBackendFinalize(heuristics.get()), action)) return {};
  constexpr int64_t enough = 8;
  std::vector<Descriptor> configurations;
  std::vector<void*> slots(enough);
  for (void*& slot : slots) {
    slot = configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get();
  }
  int64_t count = 0;
  check(cudnnBackendGetAttribute(heuristics.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, enough, &count,
                                 static_cast<void*>(slots.data())),
        action);
  configurations.erase(configurations.begin() + std::min(count, enough), configurations.end());
  return configurations;
}

Plan executing(cudnnHandle_t cudnn, const Descriptor& plan, const Shape& ids, float constant) {
  int64_t bytes = 0;
  check(cudnnBackendGetAttribute(plan.get(), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                 CUDNN_TYPE_INT64, 1, nullptr, &bytes),
        action);
  return {[=](const Arguments& a) {
            std::vector<const void*> ports(a.inputs.begin(), a.inputs.end());
            ports.insert(ports.end(), a.outputs.begin(), a.outputs.end());
            ports.push_back(&constant);
            std::vector<const void*> memory;
            memory.reserve(ids.size());
            for (const int64_t id : ids) memory.push_back(ports[id]);
            Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
            pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
                .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR,
                     static_cast<const void*>(memory.data()), memory.size())
                .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, a.workspace)
                .finalize();
            check(cudnnBackendExecute(cudnn, plan.get(), pack.get()), "running a graph");
          },
          size_t(bytes)};
}

}  // namespace

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t handle = nullptr;
  check(cudnnBackendCreateDescriptor(type, &handle), action);
  handle_ = {handle, cudnnBackendDestroyDescriptor};
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const Descriptor& other) {
  parts_.push_back(other);
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                            const void* values, size_t count) {
  check(cudnnBackendSetAttribute(get(), name, type, int64_t(count), values), action);
  return *this;
}

Descriptor& Descriptor::finalize() {
  check(cudnnBackendFinalize(get()), action);
  return *this;
}

Descriptor GraphCall::input(size_t port, const Shape& shape) {
  return tensor(int64_t(port), call_.inputs[port].dtype, shape).finalize();
}

Descriptor GraphCall::output(size_t port, const Shape& shape) {
  return tensor(int64_t(call_.inputs.size() + port), call_.outputs[port].dtype, shape).finalize();
}

Descriptor GraphCall::constant(float value) {
  constant_ = value;
  return tensor(int64_t(call_.inputs.size() + call_.outputs.size()), DType::f32, {1, 1, 1, 1})
      .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, true)
      .finalize();
}

Descriptor GraphCall::tensor(int64_t id, DType dtype, const Shape& shape) {
  ids_.push_back(id);
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, data_type(dtype))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, strides_of(shape))
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, Shape{id})
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, Shape{16});
}

Prepared GraphCall::plan(Descriptor operation) const {
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handles_.cudnn)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation.finalize());
  if (auto refusal = unsupported(cudnnBackendFinalize(graph.get()), action)) return *refusal;
  Declined reason{"cuDNN has no engine for it"};
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& configuration : suggestions_for(graph, mode)) {
      Descriptor built(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      built.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handles_.cudnn)
          .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      const std::optional<Declined> refusal =
          unsupported(cudnnBackendFinalize(built.get()), action);
      if (!refusal) return executing(handles_.cudnn, built, ids_, constant_);
      reason = *refusal;
    }
  }
  return reason;
}

}  // namespace lockstep::cuda
