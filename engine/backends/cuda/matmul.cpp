#include "engine/backends/cuda/vendor.hpp"

namespace lockstep::cuda {
namespace {

/// cuBLAS is column-major, and reads a row-major matrix as its transpose. So y = a b is computed
/// as y' = b' a', with the operands swapped and neither one moved.
void multiply(cublasHandle_t cublas, const Product& p, const Arguments& a) {
  const bool transpose_a = p.a_depth != 1;
  const bool transpose_b = p.b_column != 1;
  check(cublasSgemm(cublas, transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                    transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N, int(p.columns), int(p.rows),
                    int(p.depth), &one, a.in(1), int(transpose_b ? p.depth : p.columns), a.in(0),
                    int(transpose_a ? p.rows : p.depth), &zero, a.out(0), int(p.columns)),
        "a matrix product");
}

Prepared prepare(Handles handles, const Call& call) {
  const Product p = product_of(call);
  const TensorDescriptor y = describe_tensor(p.rows, p.columns);
  const TensorDescriptor bias = describe_tensor(1, p.columns);
  return Plan{[=](const Arguments& a) {
    multiply(handles.cublas, p, a);
    if (!a.in(2)) return;
    check(cudnnAddTensor(handles.cudnn, &one, bias.get(), a.in(2), &one, y.get(), a.out(0)),
          "adding a bias");
  }};
}

const Register<VendorRow> rows({{"matmul", "cublas", prepare}, {"linear", "cublas", prepare}});

}  // namespace
}  // namespace lockstep::cuda
