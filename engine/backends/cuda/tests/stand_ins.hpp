// Stand-ins for the cuBLAS and cuDNN calls that need a device. They work on host memory, and read
// their geometry back from the real library's descriptors. So they test how our kernels describe a
// call and in which order they pass its tensors. They say nothing about NVIDIA's arithmetic.
#pragma once

#include <array>
#include <bit>

#include "engine/backends/cuda/vendor.hpp"
#include "engine/core/op.hpp"

namespace lockstep::stand_ins {

using cuda::check;
using TensorD = cudnnTensorDescriptor_t;
using FilterD = cudnnFilterDescriptor_t;
using In = const void*;

inline DType dtype_of(cudnnDataType_t type) {
  return type == CUDNN_DATA_FLOAT ? DType::f32 : type == CUDNN_DATA_HALF ? DType::f16 : DType::bf16;
}

inline TensorType type_of(TensorD tensor, Shape* strides = nullptr) {
  cudnnDataType_t type{};
  int rank = 0;
  std::array<int, 8> sizes{}, steps{};
  check(cudnnGetTensorNdDescriptor(tensor, 8, &type, &rank, sizes.data(), steps.data()),
        "a stand-in");
  if (strides) strides->assign(steps.begin(), steps.begin() + rank);
  return {dtype_of(type), {sizes.begin(), sizes.begin() + rank}};
}

inline TensorType type_of(FilterD filter) {
  cudnnDataType_t type{};
  cudnnTensorFormat_t format{};
  int k = 0, c = 0, h = 0, w = 0;
  check(cudnnGetFilter4dDescriptor(filter, &type, &format, &k, &c, &h, &w), "a stand-in");
  return {dtype_of(type), {k, c, h, w}};
}

template <class Descriptor>
Shape shape_of(Descriptor descriptor) {
  return type_of(descriptor).shape;
}

template <class Descriptor>
Tensor load(Descriptor descriptor, In data) {
  return Tensor::decode(type_of(descriptor), data);
}

inline Tensor in_tf32(Tensor tensor) {
  for (double& value : tensor.values) {
    if (!std::isnan(value)) {
      value = std::bit_cast<float>(std::bit_cast<uint32_t>(float(value)) & ~0x1FFFU);
    }
  }
  return tensor;
}

inline float factor(In pointer) { return *static_cast<const float*>(pointer); }

/// Stores alpha result + beta output, as the libraries do.
inline void blend(const Tensor& result, void* output, In alpha, In beta) {
  Tensor sums = Tensor::decode(result.type(), output);
  for (int64_t i = 0; i < sums.count(); ++i) {
    sums[i] = factor(alpha) * result[i] + (factor(beta) == 0 ? 0 : factor(beta) * sums[i]);
  }
  info(sums.dtype).encode(sums.values, output);
}

/// Blends an op's results into the outputs. `first` is what the first one's descriptor says.
inline cudnnStatus_t compute(std::string_view op, const Inputs& inputs, Attributes attributes,
                             const std::vector<void*>& outputs, const TensorType& first, In alpha,
                             In beta) {
  std::vector<TensorType> types;
  for (const Tensor& input : inputs) types.push_back(input.type());
  const Call call = make_call(op, types, std::move(attributes));
  if (call.outputs[0] != first) return CUDNN_STATUS_BAD_PARAM;
  const Outputs results = evaluate(call, inputs);
  for (size_t port = 0; port < outputs.size(); ++port) {
    Tensor result = results[port].tensor(DType::f64);
    result.dtype = call.outputs[port].dtype;
    blend(result, outputs[port], alpha, beta);
  }
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace lockstep::stand_ins
