// Stand-ins for the cuBLAS and cuDNN calls that need a device. They work on host memory, and read
// their geometry back from the real library's descriptors. So they test how our rows describe a
// call and in which order they pass its tensors. They say nothing about NVIDIA's arithmetic.

#include <cblas.h>

#include <algorithm>

#include "engine/backends/cuda/vendor.hpp"
#include "engine/core/op.hpp"

namespace {

using namespace lockstep;
using cuda::check;

constexpr size_t workspace_bytes = 40;

Shape shape_of(cudnnTensorDescriptor_t tensor) {
  cudnnDataType_t type{};
  int n = 0, c = 0, h = 0, w = 0, stride = 0;
  check(
      cudnnGetTensor4dDescriptor(tensor, &type, &n, &c, &h, &w, &stride, &stride, &stride, &stride),
      "a stand-in");
  return {n, c, h, w};
}

Shape shape_of(cudnnFilterDescriptor_t filter) {
  cudnnDataType_t type{};
  cudnnTensorFormat_t format{};
  int k = 0, c = 0, h = 0, w = 0;
  check(cudnnGetFilter4dDescriptor(filter, &type, &format, &k, &c, &h, &w), "a stand-in");
  return {k, c, h, w};
}

template <class Descriptor>
Tensor load(Descriptor descriptor, const void* data) {
  return Tensor::decode({DType::f32, shape_of(descriptor)}, data);
}

Tensor per_channel(cudnnTensorDescriptor_t descriptor, const void* data) {
  return Tensor::decode({DType::f32, {shape_of(descriptor)[1]}}, data);
}

float factor(const void* pointer) { return *static_cast<const float*>(pointer); }

/// Stores alpha result + beta output in each output, as the libraries do.
cudnnStatus_t compute(std::string_view op, const Inputs& inputs, Attributes attributes,
                      const std::vector<void*>& outputs, const Shape& shape, const void* alpha,
                      const void* beta) {
  std::vector<TensorType> types;
  for (const Tensor& input : inputs) types.push_back(input.type());
  const Outputs results = evaluate(make_call(op, types, std::move(attributes)), inputs);
  if (results[0].shape != shape) return CUDNN_STATUS_BAD_PARAM;
  for (size_t port = 0; port < outputs.size(); ++port) {
    auto* output = static_cast<float*>(outputs[port]);
    for (int64_t i = 0; i < results[port].count(); ++i) {
      const auto value = float(factor(alpha) * results[port][i].value);
      output[i] = factor(beta) == 0 ? value : value + factor(beta) * output[i];
    }
  }
  return CUDNN_STATUS_SUCCESS;
}

Attributes attributes_of(cudnnConvolutionDescriptor_t convolution, void* workspace, size_t bytes) {
  int top = 0, left = 0, stride_y = 0, stride_x = 0, dilation_y = 0, dilation_x = 0, groups = 0;
  cudnnConvolutionMode_t mode{};
  cudnnDataType_t type{};
  cudnnMathType_t math{};
  check(cudnnGetConvolution2dDescriptor(convolution, &top, &left, &stride_y, &stride_x, &dilation_y,
                                        &dilation_x, &mode, &type),
        "a stand-in");
  check(cudnnGetConvolutionGroupCount(convolution, &groups), "a stand-in");
  check(cudnnGetConvolutionMathType(convolution, &math), "a stand-in");
  if (mode != CUDNN_CROSS_CORRELATION) throw BackendError("the filter would be flipped");
  if (math != CUDNN_FMA_MATH || type != CUDNN_DATA_FLOAT) throw BackendError("it would not be f32");
  if (bytes < workspace_bytes) throw BackendError("the workspace is too small");
  std::fill_n(static_cast<char*>(workspace), workspace_bytes, 0);
  return {{"pads", Shape{top, left, top, left}},
          {"strides", Shape{stride_y, stride_x}},
          {"dilations", Shape{dilation_y, dilation_x}},
          {"groups", int64_t{groups}}};
}

Attributes attributes_of(cudnnPoolingDescriptor_t pool) {
  int height = 0, width = 0, top = 0, left = 0, stride_y = 0, stride_x = 0;
  cudnnPoolingMode_t mode{};
  cudnnNanPropagation_t nans{};
  check(cudnnGetPooling2dDescriptor(pool, &mode, &nans, &height, &width, &top, &left, &stride_y,
                                    &stride_x),
        "a stand-in");
  if (nans != CUDNN_PROPAGATE_NAN) throw BackendError("NaN would be lost");
  return {{"kernel", Shape{height, width}},
          {"pads", Shape{top, left, top, left}},
          {"strides", Shape{stride_y, stride_x}}};
}

Attributes softmax_attributes(cudnnSoftmaxAlgorithm_t algorithm, cudnnSoftmaxMode_t mode) {
  if (algorithm != CUDNN_SOFTMAX_ACCURATE || mode != CUDNN_SOFTMAX_MODE_CHANNEL) {
    throw BackendError("it would not be an accurate softmax over the channels");
  }
  return {{"axis", int64_t{1}}};
}

Attributes with_size(Attributes attributes, const char* name, const Shape& shape) {
  attributes[name] = Shape{shape[2], shape[3]};
  return attributes;
}

/// Like the real transform algorithms, the stand-ins support no stride.
cudnnStatus_t workspace_size(cudnnConvolutionDescriptor_t convolution, bool transform,
                             size_t* bytes) {
  std::vector<char> scratch(*bytes = workspace_bytes);
  const Attribute strides = attributes_of(convolution, scratch.data(), *bytes)["strides"];
  return transform && std::get<Shape>(strides) != Shape{1, 1} ? CUDNN_STATUS_NOT_SUPPORTED_SHAPE
                                                              : CUDNN_STATUS_SUCCESS;
}

using TensorD = cudnnTensorDescriptor_t;
using FilterD = cudnnFilterDescriptor_t;
using ConvolutionD = cudnnConvolutionDescriptor_t;
using In = const void*;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

cublasStatus_t cublasSgemm(cublasHandle_t, cublasOperation_t op_a, cublasOperation_t op_b, int m,
                           int n, int k, const float* alpha, const float* a, int lda,
                           const float* b, int ldb, const float* beta, float* c, int ldc) {
  if (lda < (op_a == CUBLAS_OP_N ? m : k) || ldb < (op_b == CUBLAS_OP_N ? k : n) || ldc < m) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  cblas_sgemm(CblasColMajor, op_a == CUBLAS_OP_N ? CblasNoTrans : CblasTrans,
              op_b == CUBLAS_OP_N ? CblasNoTrans : CblasTrans, m, n, k, *alpha, a, lda, b, ldb,
              *beta, c, ldc);
  return CUBLAS_STATUS_SUCCESS;
}

cudnnStatus_t cudnnAddTensor(cudnnHandle_t, In alpha, TensorD bias_d, In bias, In beta, TensorD y_d,
                             void* y) {
  const Shape shape = shape_of(y_d);
  if (shape_of(bias_d) != Shape{1, shape[1], 1, 1}) return CUDNN_STATUS_BAD_PARAM;
  auto* sums = static_cast<float*>(y);
  for (int64_t i = 0, count = element_count(shape); i < count; ++i) {
    const float term = static_cast<const float*>(bias)[i / (shape[2] * shape[3]) % shape[1]];
    sums[i] = factor(alpha) * term + factor(beta) * sums[i];
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, TensorD, FilterD,
                                                      ConvolutionD op, TensorD,
                                                      cudnnConvolutionFwdAlgo_t algorithm,
                                                      size_t* bytes) {
  return workspace_size(op, algorithm >= CUDNN_CONVOLUTION_FWD_ALGO_FFT, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t, FilterD, TensorD,
                                                           ConvolutionD op, TensorD,
                                                           cudnnConvolutionBwdDataAlgo_t algorithm,
                                                           size_t* bytes) {
  return workspace_size(op, algorithm >= CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT, bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t, TensorD, TensorD, ConvolutionD op, FilterD,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
  return workspace_size(op, algorithm >= CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT, bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t, In alpha, TensorD x_d, In x, FilterD w_d, In w,
                                      ConvolutionD op, cudnnConvolutionFwdAlgo_t, void* workspace,
                                      size_t bytes, In beta, TensorD y_d, void* y) {
  return compute("conv2d", {load(x_d, x), load(w_d, w)}, attributes_of(op, workspace, bytes), {y},
                 shape_of(y_d), alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t, In alpha, FilterD w_d, In w, TensorD dy_d,
                                           In dy, ConvolutionD op, cudnnConvolutionBwdDataAlgo_t,
                                           void* workspace, size_t bytes, In beta, TensorD dx_d,
                                           void* dx) {
  return compute("conv2d_grad_input", {load(w_d, w), load(dy_d, dy)},
                 with_size(attributes_of(op, workspace, bytes), "image", shape_of(dx_d)), {dx},
                 shape_of(dx_d), alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t, In alpha, TensorD x_d, In x,
                                             TensorD dy_d, In dy, ConvolutionD op,
                                             cudnnConvolutionBwdFilterAlgo_t, void* workspace,
                                             size_t bytes, In beta, FilterD dw_d, void* dw) {
  return compute("conv2d_grad_weight", {load(x_d, x), load(dy_d, dy)},
                 with_size(attributes_of(op, workspace, bytes), "kernel", shape_of(dw_d)), {dw},
                 shape_of(dw_d), alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardBias(cudnnHandle_t, In alpha, TensorD dy_d, In dy, In beta,
                                           TensorD db_d, void* db) {
  return compute("channel_sum", {load(dy_d, dy)}, {}, {db}, {shape_of(db_d)[1]}, alpha, beta);
}

cudnnStatus_t cudnnPoolingForward(cudnnHandle_t, cudnnPoolingDescriptor_t pool, In alpha,
                                  TensorD x_d, In x, In beta, TensorD y_d, void* y) {
  return compute("max_pool2d", {load(x_d, x)}, attributes_of(pool), {y}, shape_of(y_d), alpha,
                 beta);
}

cudnnStatus_t cudnnPoolingBackward(cudnnHandle_t, cudnnPoolingDescriptor_t pool, In alpha,
                                   TensorD y_d, In y, TensorD dy_d, In dy, TensorD x_d, In x,
                                   In beta, TensorD dx_d, void* dx) {
  // The reference ignores y, but cuDNN finds the winners with it.
  std::vector<float> maxima(element_count(shape_of(y_d)));
  cudnnPoolingForward(nullptr, pool, &cuda::one, x_d, x, &cuda::zero, y_d, maxima.data());
  if (!identical(load(y_d, y), load(y_d, maxima.data()))) return CUDNN_STATUS_BAD_PARAM;
  return compute("max_pool2d_grad", {load(x_d, x), load(y_d, y), load(dy_d, dy)},
                 attributes_of(pool), {dx}, shape_of(dx_d), alpha, beta);
}

cudnnStatus_t cudnnActivationForward(cudnnHandle_t, cudnnActivationDescriptor_t, In alpha,
                                     TensorD x_d, In x, In beta, TensorD y_d, void* y) {
  return compute("relu", {load(x_d, x)}, {}, {y}, shape_of(y_d), alpha, beta);
}

cudnnStatus_t cudnnActivationBackward(cudnnHandle_t, cudnnActivationDescriptor_t, In alpha, TensorD,
                                      In, TensorD dy_d, In dy, TensorD x_d, In x, In beta,
                                      TensorD dx_d, void* dx) {
  return compute("relu_grad", {load(x_d, x), load(dy_d, dy)}, {}, {dx}, shape_of(dx_d), alpha,
                 beta);
}

cudnnStatus_t cudnnSoftmaxForward(cudnnHandle_t, cudnnSoftmaxAlgorithm_t algorithm,
                                  cudnnSoftmaxMode_t mode, In alpha, TensorD x_d, In x, In beta,
                                  TensorD y_d, void* y) {
  return compute("softmax", {load(x_d, x)}, softmax_attributes(algorithm, mode), {y}, shape_of(y_d),
                 alpha, beta);
}

cudnnStatus_t cudnnSoftmaxBackward(cudnnHandle_t, cudnnSoftmaxAlgorithm_t algorithm,
                                   cudnnSoftmaxMode_t mode, In alpha, TensorD y_d, In y,
                                   TensorD dy_d, In dy, In beta, TensorD dx_d, void* dx) {
  return compute("softmax_grad", {load(y_d, y), load(dy_d, dy)},
                 softmax_attributes(algorithm, mode), {dx}, shape_of(dx_d), alpha, beta);
}

cudnnStatus_t cudnnBatchNormalizationForwardInference(cudnnHandle_t, cudnnBatchNormMode_t, In alpha,
                                                      In beta, TensorD x_d, In x, TensorD y_d,
                                                      void* y, TensorD c_d, In scale, In bias,
                                                      In mean, In variance, double epsilon) {
  return compute("batch_norm",
                 {load(x_d, x), per_channel(c_d, scale), per_channel(c_d, bias),
                  per_channel(c_d, mean), per_channel(c_d, variance)},
                 {{"epsilon", epsilon}}, {y}, shape_of(y_d), alpha, beta);
}

cudnnStatus_t cudnnBatchNormalizationForwardTraining(cudnnHandle_t, cudnnBatchNormMode_t, In alpha,
                                                     In beta, TensorD x_d, In x, TensorD y_d,
                                                     void* y, TensorD c_d, In scale, In bias,
                                                     double momentum, void* running_mean,
                                                     void* running_variance, double epsilon,
                                                     void* mean, void* inverse) {
  return compute("batch_norm_training",
                 {load(x_d, x), per_channel(c_d, scale), per_channel(c_d, bias),
                  per_channel(c_d, running_mean), per_channel(c_d, running_variance)},
                 {{"epsilon", epsilon}, {"momentum", momentum}},
                 {y, mean, inverse, running_mean, running_variance}, shape_of(y_d), alpha, beta);
}

cudnnStatus_t cudnnBatchNormalizationBackward(cudnnHandle_t, cudnnBatchNormMode_t, In alpha,
                                              In beta, In parameter_alpha, In parameter_beta,
                                              TensorD x_d, In x, TensorD dy_d, In dy, TensorD dx_d,
                                              void* dx, TensorD c_d, In scale, void* dscale,
                                              void* dbias, double epsilon, In mean, In inverse) {
  if (factor(parameter_alpha) != 1 || factor(parameter_beta) != 0) return CUDNN_STATUS_BAD_PARAM;
  return compute("batch_norm_training_grad",
                 {load(x_d, x), per_channel(c_d, scale), per_channel(c_d, mean),
                  per_channel(c_d, inverse), load(dy_d, dy)},
                 {{"epsilon", epsilon}}, {dx, dscale, dbias}, shape_of(dx_d), alpha, beta);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
