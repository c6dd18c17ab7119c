// The stand-ins for the calls on images.

#include <algorithm>

#include "engine/backends/cuda/tests/stand_ins.hpp"

namespace {

using namespace lockstep;
using namespace stand_ins;

constexpr size_t workspace_bytes = 40;

Tensor per_channel(cudnnTensorDescriptor_t descriptor, const void* data) {
  return Tensor::decode({type_of(descriptor).dtype, {shape_of(descriptor)[1]}}, data);
}

Attributes attributes_of(cudnnConvolutionDescriptor_t convolution, void* workspace, size_t bytes) {
  int top = 0, left = 0, stride_y = 0, stride_x = 0, dilation_y = 0, dilation_x = 0, groups = 0;
  cudnnConvolutionMode_t mode{};
  cudnnDataType_t type{};
  check(cudnnGetConvolution2dDescriptor(convolution, &top, &left, &stride_y, &stride_x, &dilation_y,
                                        &dilation_x, &mode, &type),
        "a stand-in");
  check(cudnnGetConvolutionGroupCount(convolution, &groups), "a stand-in");
  if (mode != CUDNN_CROSS_CORRELATION) throw BackendError("the filter would be flipped");
  if (type != CUDNN_DATA_FLOAT) throw BackendError("it would not be f32");
  if (bytes < workspace_bytes) throw BackendError("the workspace is too small");
  std::fill_n(static_cast<char*>(workspace), workspace_bytes, 0);
  return {{"pads", Shape{top, left, top, left}},
          {"strides", Shape{stride_y, stride_x}},
          {"dilations", Shape{dilation_y, dilation_x}},
          {"groups", int64_t{groups}}};
}

/// As cuDNN does, it drops the operands' last 13 bits unless it is told not to.
template <class Descriptor>
Tensor operand(cudnnConvolutionDescriptor_t convolution, Descriptor descriptor, In data) {
  cudnnMathType_t math{};
  check(cudnnGetConvolutionMathType(convolution, &math), "a stand-in");
  return math == CUDNN_FMA_MATH ? load(descriptor, data) : in_tf32(load(descriptor, data));
}

Attributes attributes_of(cudnnPoolingDescriptor_t pool) {
  int height = 0, width = 0, top = 0, left = 0, stride_y = 0, stride_x = 0;
  cudnnPoolingMode_t mode{};
  cudnnNanPropagation_t nans{};
  check(cudnnGetPooling2dDescriptor(pool, &mode, &nans, &height, &width, &top, &left, &stride_y,
                                    &stride_x),
        "a stand-in");
  if (nans != CUDNN_PROPAGATE_NAN) throw BackendError("NaN would be lost");
  Attributes attributes{{"kernel", Shape{height, width}},
                        {"pads", Shape{top, left, top, left}},
                        {"strides", Shape{stride_y, stride_x}}};
  if (mode == CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING) attributes["count_padding"] = true;
  if (mode == CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING) attributes["count_padding"] = false;
  return attributes;
}

bool is_average(cudnnPoolingDescriptor_t pool) {
  return attributes_of(pool).contains("count_padding");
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

using ConvolutionD = cudnnConvolutionDescriptor_t;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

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
  return compute("conv2d", {operand(op, x_d, x), operand(op, w_d, w)},
                 attributes_of(op, workspace, bytes), {y}, type_of(y_d), alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t, In alpha, FilterD w_d, In w, TensorD dy_d,
                                           In dy, ConvolutionD op, cudnnConvolutionBwdDataAlgo_t,
                                           void* workspace, size_t bytes, In beta, TensorD dx_d,
                                           void* dx) {
  return compute("conv2d_grad_input", {operand(op, w_d, w), operand(op, dy_d, dy)},
                 with_size(attributes_of(op, workspace, bytes), "image", shape_of(dx_d)), {dx},
                 type_of(dx_d), alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t, In alpha, TensorD x_d, In x,
                                             TensorD dy_d, In dy, ConvolutionD op,
                                             cudnnConvolutionBwdFilterAlgo_t, void* workspace,
                                             size_t bytes, In beta, FilterD dw_d, void* dw) {
  return compute("conv2d_grad_weight", {operand(op, x_d, x), operand(op, dy_d, dy)},
                 with_size(attributes_of(op, workspace, bytes), "kernel", shape_of(dw_d)), {dw},
                 type_of(dw_d), alpha, beta);
}

cudnnStatus_t cudnnConvolutionBackwardBias(cudnnHandle_t, In alpha, TensorD dy_d, In dy, In beta,
                                           TensorD db_d, void* db) {
  return compute("channel_sum", {load(dy_d, dy)}, {}, {db},
                 {type_of(db_d).dtype, {shape_of(db_d)[1]}}, alpha, beta);
}

cudnnStatus_t cudnnPoolingForward(cudnnHandle_t, cudnnPoolingDescriptor_t pool, In alpha,
                                  TensorD x_d, In x, In beta, TensorD y_d, void* y) {
  return compute(is_average(pool) ? "avg_pool2d" : "max_pool2d", {load(x_d, x)},
                 attributes_of(pool), {y}, type_of(y_d), alpha, beta);
}

cudnnStatus_t cudnnPoolingBackward(cudnnHandle_t, cudnnPoolingDescriptor_t pool, In alpha,
                                   TensorD y_d, In y, TensorD dy_d, In dy, TensorD x_d, In x,
                                   In beta, TensorD dx_d, void* dx) {
  if (is_average(pool)) {
    return compute("avg_pool2d_grad", {load(dy_d, dy)},
                   with_size(attributes_of(pool), "image", shape_of(dx_d)), {dx}, type_of(dx_d),
                   alpha, beta);
  }
  // The reference ignores y, but cuDNN finds the winners with it.
  std::vector<float> maxima(element_count(shape_of(y_d)));
  cudnnPoolingForward(nullptr, pool, &cuda::one, x_d, x, &cuda::zero, y_d, maxima.data());
  if (!identical(load(y_d, y), load(y_d, maxima.data()))) return CUDNN_STATUS_BAD_PARAM;
  return compute("max_pool2d_grad", {load(x_d, x), load(y_d, y), load(dy_d, dy)},
                 attributes_of(pool), {dx}, type_of(dx_d), alpha, beta);
}

cudnnStatus_t cudnnBatchNormalizationForwardInference(cudnnHandle_t, cudnnBatchNormMode_t, In alpha,
                                                      In beta, TensorD x_d, In x, TensorD y_d,
                                                      void* y, TensorD c_d, In scale, In bias,
                                                      In mean, In variance, double epsilon) {
  return compute("batch_norm",
                 {load(x_d, x), per_channel(c_d, scale), per_channel(c_d, bias),
                  per_channel(c_d, mean), per_channel(c_d, variance)},
                 {{"epsilon", epsilon}}, {y}, type_of(y_d), alpha, beta);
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
                 {y, mean, inverse, running_mean, running_variance}, type_of(y_d), alpha, beta);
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
                 {{"epsilon", epsilon}}, {dx, dscale, dbias}, type_of(dx_d), alpha, beta);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
