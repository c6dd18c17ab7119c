#include "engine/backends/cuda/vendor.hpp"

#include <array>
#include <limits>

#include "engine/core/error.hpp"

namespace lockstep::cuda {
namespace {

std::string explain(cudnnStatus_t status) {
  std::array<char, 512> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  return fmt::format("{}{}{}", cudnnGetErrorString(status), detail[0] ? ": " : "", detail.data());
}

}  // namespace

std::vector<Kernel> vendor_kernels(Handles handles) {
  std::vector<Kernel> kernels;
  for (const VendorRow& row : registered<VendorRow>()) {
    const auto prepare = [handles, &row](const Call& call) -> Prepared {
      for (const auto* side : {&call.inputs, &call.outputs}) {
        for (const TensorType& type : *side) {
          if (type.count() <= std::numeric_limits<int>::max()) continue;
          return Declined{to_string(type) + " has more elements than an int can count"};
        }
      }
      return row.prepare(handles, call);
    };
    kernels.push_back({row.op, "cuda/" + row.path, prepare, row.numerics});
  }
  return kernels;
}

void check(cublasStatus_t status, std::string_view action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail<BackendError>("cuBLAS failed in {}: {}", action, cublasGetStatusString(status));
}

void check(cudnnStatus_t status, std::string_view action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  fail<BackendError>("cuDNN failed in {}: {}", action, explain(status));
}

std::optional<Declined> unsupported(cudnnStatus_t status, std::string_view action) {
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return Declined{explain(status)};
  check(status, action);
  return std::nullopt;
}

TensorDescriptor describe_tensor(Index n, Index c, Index h, Index w) {
  TensorDescriptor tensor =
      create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor, "describing a tensor");
  check(cudnnSetTensor4dDescriptor(tensor.get(), CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, int(n),
                                   int(c), int(h), int(w)),
        "describing a tensor");
  return tensor;
}

TensorDescriptor describe_tensor(const Axis& axis) {
  return describe_tensor(axis.outer, axis.size, axis.inner);
}

std::optional<Declined> different_output(const Window& window, int height, int width) {
  if (height == window.out_height && width == window.out_width) return std::nullopt;
  return Declined{fmt::format(
      "cuDNN pads both sides alike and has no ceil mode, so its output is {}x{} and not {}x{}",
      height, width, window.out_height, window.out_width)};
}

}  // namespace lockstep::cuda
