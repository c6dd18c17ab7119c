#include "engine/backends/cuda/vendor.hpp"

namespace lockstep::cuda {
namespace {

/// The plain mode's gradient uses atomics.
template <cudnnPoolingMode_t mode>
Prepared prepare(Handles handles, const Call& call) {
  const Window g = window_of(call);
  if (g.dilation_y != 1 || g.dilation_x != 1) return Declined{"cuDNN's pooling has no dilation"};
  const TensorDescriptor x = describe_tensor(g.batch, g.channels, g.height, g.width);
  const TensorDescriptor y = describe_tensor(g.batch, g.channels, g.out_height, g.out_width);
  const auto pool = create(cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor, call.op);
  check(cudnnSetPooling2dDescriptor(pool.get(), mode, CUDNN_PROPAGATE_NAN, int(g.kernel_height),
                                    int(g.kernel_width), int(g.pad_top), int(g.pad_left),
                                    int(g.stride_y), int(g.stride_x)),
        call.op);
  int images = 0;
  int channels = 0;
  int height = 0;
  int width = 0;
  // Without the trailing padding the window may not fit at all.
  if (g.kernel_height <= g.height + 2 * g.pad_top && g.kernel_width <= g.width + 2 * g.pad_left) {
    check(
        cudnnGetPooling2dForwardOutputDim(pool.get(), x.get(), &images, &channels, &height, &width),
        call.op);
  }
  if (auto refusal = different_output(g, height, width)) return *refusal;

  if (call.op == "max_pool2d") {
    return Plan{[=](const Arguments& a) {
      check(cudnnPoolingForward(handles.cudnn, pool.get(), &one, x.get(), a.in(0), &zero, y.get(),
                                a.out(0)),
            "max_pool2d");
    }};
  }
  return Plan{[=](const Arguments& a) {
    check(cudnnPoolingBackward(handles.cudnn, pool.get(), &one, y.get(), a.in(1), y.get(), a.in(2),
                               x.get(), a.in(0), &zero, x.get(), a.out(0)),
          "max_pool2d_grad");
  }};
}

const Register<VendorRow> rows({
    {"max_pool2d", "cudnn", prepare<CUDNN_POOLING_MAX_DETERMINISTIC>},
    {"max_pool2d_grad", "cudnn", prepare<CUDNN_POOLING_MAX_DETERMINISTIC>},
    {"max_pool2d_grad", "cudnn-atomic", prepare<CUDNN_POOLING_MAX>, {.deterministic = false}},
});

}  // namespace
}  // namespace lockstep::cuda
