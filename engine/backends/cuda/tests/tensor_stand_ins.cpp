// The stand-ins for products, arithmetic, reductions and copies.

#include <cblas.h>

#include <numeric>

#include "engine/backends/cuda/tests/stand_ins.hpp"

namespace {

using namespace lockstep;
using namespace stand_ins;

std::string softmax_op(cudnnSoftmaxAlgorithm_t algorithm, cudnnSoftmaxMode_t mode) {
  if (algorithm == CUDNN_SOFTMAX_FAST || mode != CUDNN_SOFTMAX_MODE_CHANNEL) {
    throw BackendError("it would not be an accurate softmax over the channels");
  }
  return algorithm == CUDNN_SOFTMAX_LOG ? "log_softmax" : "softmax";
}

std::pair<std::string, Attributes> activation_op(cudnnActivationDescriptor_t activation) {
  cudnnActivationMode_t mode{};
  cudnnNanPropagation_t nans{};
  double ceiling = 0;
  check(cudnnGetActivationDescriptor(activation, &mode, &nans, &ceiling), "a stand-in");
  if (mode == CUDNN_ACTIVATION_CLIPPED_RELU) return {"clip", {{"min", 0.0}, {"max", ceiling}}};
  return {mode == CUDNN_ACTIVATION_RELU   ? "relu"
          : mode == CUDNN_ACTIVATION_TANH ? "tanh"
                                          : "sigmoid",
          {}};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t, cublasOperation_t op_a,
                                          cublasOperation_t op_b, int m, int n, int k, In alpha,
                                          In a, cudaDataType type, int lda, long long a_stride,
                                          In b, cudaDataType, int ldb, long long b_stride, In beta,
                                          void* c, cudaDataType, int ldc, long long c_stride,
                                          int count, cublasComputeType_t arithmetic,
                                          cublasGemmAlgo_t) {
  const bool plain_a = op_a == CUBLAS_OP_N;
  const bool plain_b = op_b == CUBLAS_OP_N;
  if (lda < (plain_a ? m : k) || ldb < (plain_b ? k : n) || ldc != m) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const DType dtype = type == CUDA_R_32F   ? DType::f32
                      : type == CUDA_R_16F ? DType::f16
                                           : DType::bf16;
  const size_t bytes = info(dtype).bytes;
  const auto matrix = [&](In data, long long offset, int stride, int rows, int columns) {
    const Tensor elements = Tensor::decode({dtype, {int64_t{columns - 1} * stride + rows}},
                                           static_cast<const char*>(data) + offset * bytes);
    return arithmetic == CUBLAS_COMPUTE_32F ? elements : in_tf32(elements);
  };
  for (int i = 0; i < count; ++i) {
    const Tensor left = matrix(a, i * a_stride, lda, plain_a ? m : k, plain_a ? k : m);
    const Tensor right = matrix(b, i * b_stride, ldb, plain_b ? k : n, plain_b ? n : k);
    Tensor product(TensorType{dtype, {n, m}});
    cblas_dgemm(CblasColMajor, plain_a ? CblasNoTrans : CblasTrans,
                plain_b ? CblasNoTrans : CblasTrans, m, n, k, 1, &left[0], lda, &right[0], ldb, 0,
                &product[0], ldc);
    blend(product, static_cast<char*>(c) + i * c_stride * bytes, alpha, beta);
  }
  return CUBLAS_STATUS_SUCCESS;
}

cudnnStatus_t cudnnAddTensor(cudnnHandle_t, In alpha, TensorD bias_d, In bias, In beta, TensorD y_d,
                             void* y) {
  return compute("expand", {load(bias_d, bias)}, {{"shape", shape_of(y_d)}}, {y}, type_of(y_d),
                 alpha, beta);
}

cudnnStatus_t cudnnOpTensor(cudnnHandle_t, cudnnOpTensorDescriptor_t op, In alpha, TensorD a_d,
                            In a, In b_factor, TensorD b_d, In b, In beta, TensorD y_d, void* y) {
  cudnnOpTensorOp_t operation{};
  cudnnDataType_t type{};
  cudnnNanPropagation_t nans{};
  check(cudnnGetOpTensorDescriptor(op, &operation, &type, &nans), "a stand-in");
  if (type_of(a_d) != type_of(y_d) || shape_of(b_d).size() != shape_of(y_d).size()) {
    return CUDNN_STATUS_BAD_PARAM;
  }
  Tensor second = load(b_d, b);
  for (double& value : second.values) value *= factor(b_factor);
  return compute(operation == CUDNN_OP_TENSOR_ADD ? "add" : "multiply", {load(a_d, a), second}, {},
                 {y}, type_of(y_d), alpha, beta);
}

cudnnStatus_t cudnnGetReductionWorkspaceSize(cudnnHandle_t, cudnnReduceTensorDescriptor_t, TensorD,
                                             TensorD, size_t* bytes) {
  *bytes = 0;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnReduceTensor(cudnnHandle_t, cudnnReduceTensorDescriptor_t op, void*, size_t,
                                void*, size_t, In alpha, TensorD x_d, In x, In beta, TensorD y_d,
                                void* y) {
  cudnnReduceTensorOp_t operation{};
  cudnnDataType_t type{};
  cudnnNanPropagation_t nans{};
  cudnnReduceTensorIndices_t indices{};
  cudnnIndicesType_t index_type{};
  check(cudnnGetReduceTensorDescriptor(op, &operation, &type, &nans, &indices, &index_type),
        "a stand-in");
  Shape axes;
  for (int64_t axis = 0; axis < std::ssize(shape_of(y_d)); ++axis) {
    if (shape_of(y_d)[axis] == 1) axes.push_back(axis);
  }
  return compute(operation == CUDNN_REDUCE_TENSOR_ADD   ? "reduce_sum"
                 : operation == CUDNN_REDUCE_TENSOR_AVG ? "reduce_mean"
                                                        : "reduce_max",
                 {load(x_d, x)}, {{"axes", axes}, {"keep_axes", true}}, {y}, type_of(y_d), alpha,
                 beta);
}

cudnnStatus_t cudnnTransformTensor(cudnnHandle_t, In alpha, TensorD x_d, In x, In beta, TensorD y_d,
                                   void* y) {
  Shape strides;
  Tensor result(type_of(x_d, &strides));
  if (result.type() != type_of(y_d)) return CUDNN_STATUS_BAD_PARAM;
  for (int64_t i = 0; i < result.count(); ++i) {
    const Shape position = position_of(i, result.shape);
    const int64_t offset =
        std::inner_product(position.begin(), position.end(), strides.begin(), int64_t{0});
    result[i] = Tensor::decode({result.dtype, {}},
                               static_cast<const char*>(x) + offset * info(result.dtype).bytes)[0];
  }
  blend(result, y, alpha, beta);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnActivationForward(cudnnHandle_t, cudnnActivationDescriptor_t activation,
                                     In alpha, TensorD x_d, In x, In beta, TensorD y_d, void* y) {
  const auto [op, attributes] = activation_op(activation);
  return compute(op, {load(x_d, x)}, attributes, {y}, type_of(y_d), alpha, beta);
}

cudnnStatus_t cudnnActivationBackward(cudnnHandle_t, cudnnActivationDescriptor_t activation,
                                      In alpha, TensorD y_d, In y, TensorD dy_d, In dy, TensorD, In,
                                      In beta, TensorD dx_d, void* dx) {
  return compute(activation_op(activation).first + "_grad", {load(y_d, y), load(dy_d, dy)}, {},
                 {dx}, type_of(dx_d), alpha, beta);
}

cudnnStatus_t cudnnSoftmaxForward(cudnnHandle_t, cudnnSoftmaxAlgorithm_t algorithm,
                                  cudnnSoftmaxMode_t mode, In alpha, TensorD x_d, In x, In beta,
                                  TensorD y_d, void* y) {
  return compute(softmax_op(algorithm, mode), {load(x_d, x)}, {{"axis", int64_t{1}}}, {y},
                 type_of(y_d), alpha, beta);
}

cudnnStatus_t cudnnSoftmaxBackward(cudnnHandle_t, cudnnSoftmaxAlgorithm_t algorithm,
                                   cudnnSoftmaxMode_t mode, In alpha, TensorD y_d, In y,
                                   TensorD dy_d, In dy, In beta, TensorD dx_d, void* dx) {
  return compute(softmax_op(algorithm, mode) + "_grad", {load(y_d, y), load(dy_d, dy)},
                 {{"axis", int64_t{1}}}, {dx}, type_of(dx_d), alpha, beta);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
