#include "engine/backends/cuda/vendor.hpp"

namespace lockstep::cuda {
namespace {

// The fast algorithm does not subtract the maximum.
constexpr cudnnSoftmaxAlgorithm_t algorithm = CUDNN_SOFTMAX_ACCURATE;

TensorDescriptor describe(const Call& call) {
  return describe_tensor(around_axis(call.shape(0), call.integer("axis")));
}

Prepared forward(Handles handles, const Call& call) {
  return Plan{[handles, x = describe(call)](const Arguments& a) {
    check(cudnnSoftmaxForward(handles.cudnn, algorithm, CUDNN_SOFTMAX_MODE_CHANNEL, &one, x.get(),
                              a.in(0), &zero, x.get(), a.out(0)),
          "softmax");
  }};
}

Prepared gradient(Handles handles, const Call& call) {
  return Plan{[handles, y = describe(call)](const Arguments& a) {
    check(cudnnSoftmaxBackward(handles.cudnn, algorithm, CUDNN_SOFTMAX_MODE_CHANNEL, &one, y.get(),
                               a.in(0), y.get(), a.in(1), &zero, y.get(), a.out(0)),
          "softmax_grad");
  }};
}

const Register<VendorRow> rows({{"softmax", "cudnn", forward},
                                {"softmax_grad", "cudnn", gradient}});

}  // namespace
}  // namespace lockstep::cuda
