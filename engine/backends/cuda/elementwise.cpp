#include "engine/backends/cuda/vendor.hpp"

namespace lockstep::cuda {
namespace {

TensorDescriptor flat(const Call& call) {
  return describe_tensor(1, 1, 1, call.outputs[0].count());
}

Owned<cudnnActivationStruct> describe_relu() {
  auto relu = create(cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor, "relu");
  check(cudnnSetActivationDescriptor(relu.get(), CUDNN_ACTIVATION_RELU, CUDNN_PROPAGATE_NAN, 0),
        "relu");
  return relu;
}

Prepared relu(Handles handles, const Call& call) {
  return Plan{[handles, x = flat(call), op = describe_relu()](const Arguments& a) {
    check(cudnnActivationForward(handles.cudnn, op.get(), &one, x.get(), a.in(0), &zero, x.get(),
                                 a.out(0)),
          "relu");
  }};
}

Prepared relu_grad(Handles handles, const Call& call) {
  return Plan{[handles, y = flat(call), op = describe_relu()](const Arguments& a) {
    // y stands in for x, since they are positive in the same places.
    check(cudnnActivationBackward(handles.cudnn, op.get(), &one, y.get(), a.in(0), y.get(), a.in(1),
                                  y.get(), a.in(0), &zero, y.get(), a.out(0)),
          "relu_grad");
  }};
}

const Register<VendorRow> rows({{"relu", "cudnn", relu}, {"relu_grad", "cudnn", relu_grad}});

}  // namespace
}  // namespace lockstep::cuda
