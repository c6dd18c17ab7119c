// What the cuBLAS and cuDNN rows share.
#pragma once

#include <cublas_v2.h>
#include <cudnn.h>

#include <memory>
#include <optional>
#include <string>

#include "engine/backends/geometry.hpp"
#include "engine/core/kernel.hpp"
#include "engine/core/registry.hpp"

namespace lockstep::cuda {

/// Both are bound to the backend's one stream.
struct Handles {
  cublasHandle_t cublas = nullptr;
  cudnnHandle_t cudnn = nullptr;
};

/// A row of the cuda backend, named "cuda/PATH".
struct VendorRow {
  std::string op;
  std::string path;
  Prepared (*prepare)(Handles, const Call&) = nullptr;
  Numerics numerics;
};

/// Every registered row, bound to the handles. Each declines tensors beyond the libraries' `int`.
std::vector<Kernel> vendor_kernels(Handles handles);

/// Each throws BackendError, with the library's own words, unless `status` is success.
void check(cublasStatus_t status, std::string_view action);
void check(cudnnStatus_t status, std::string_view action);

/// A refusal if cuDNN says that it does not support something. Throws on any other failure.
std::optional<Declined> unsupported(cudnnStatus_t status, std::string_view action);

/// Blending factors. With a beta of zero the libraries do not read the output.
inline constexpr float one = 1;
inline constexpr float zero = 0;

template <class Struct>
using Owned = std::shared_ptr<Struct>;

/// Creates a handle or a descriptor, with an owner that destroys it.
template <class Status, class Struct>
Owned<Struct> create(Status (*construct)(Struct**), Status (*destroy)(Struct*),
                     std::string_view what) {
  Struct* object = nullptr;
  check(construct(&object), what);
  return {object, destroy};
}

using TensorDescriptor = Owned<cudnnTensorStruct>;

TensorDescriptor describe_tensor(Index n, Index c, Index h = 1, Index w = 1);
/// With the axis in the place of the channels.
TensorDescriptor describe_tensor(const Axis& axis);

/// cuDNN has one padding for both sides. It serves a call whose trailing padding differs only where
/// that makes no difference, so this compares the output that cuDNN works out with the call's.
std::optional<Declined> different_output(const Window& window, int height, int width);

}  // namespace lockstep::cuda
