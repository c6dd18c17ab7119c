// cuDNN has no gradient for inference, so batch_norm_grad has only the shared kernel.

#include "engine/backends/cuda/vendor.hpp"
#include "engine/base/error.hpp"

namespace lockstep::cuda {
namespace {

// The persistent mode is faster, but can overflow on large values.
constexpr cudnnBatchNormMode_t mode = CUDNN_BATCHNORM_SPATIAL;

// The largest batches that PyTorch gives to these calls. cuDNN has no query for them.
constexpr Index max_inference_batch = 65535;
constexpr Index max_training_batch = 880801;

/// A plan that calls run(arguments, x's descriptor, the statistics' descriptor, epsilon).
template <class Run>
Prepared plan(const Call& call, Index max_batch, Run run) {
  const Axis axis = around_axis(call.shape(0), 1);
  if (axis.outer > max_batch) {
    return Declined{fmt::format("cuDNN takes batches of at most {}", max_batch)};
  }
  return Plan{
      [=, x = describe_tensor(call.storage, axis),
       channels = describe_tensor(DType::f32, 1, axis.size), epsilon = call.real("epsilon"),
       op = call.op](const Arguments& a) { check(run(a, x.get(), channels.get(), epsilon), op); }};
}

Prepared inference(Handles handles, const Call& call) {
  return plan(
      call, max_inference_batch, [=](const Arguments& a, auto x, auto channels, double epsilon) {
        return cudnnBatchNormalizationForwardInference(handles.cudnn, mode, &one, &zero, x, a.in(0),
                                                       x, a.out(0), channels, a.in(1), a.in(2),
                                                       a.in(3), a.in(4), epsilon);
      });
}

Prepared training(Handles handles, const Call& call) {
  const double momentum = call.real("momentum");
  return plan(call, max_training_batch,
              [=](const Arguments& a, auto x, auto channels, double epsilon) {
                return cudnnBatchNormalizationForwardTraining(
                    handles.cudnn, mode, &one, &zero, x, a.in(0), x, a.out(0), channels, a.in(1),
                    a.in(2), momentum, a.out(3), a.out(4), epsilon, a.out(1), a.out(2));
              });
}

Prepared batch_norm_gradient(Handles handles, const Call& call) {
  return plan(
      call, max_training_batch, [=](const Arguments& a, auto x, auto channels, double epsilon) {
        return cudnnBatchNormalizationBackward(handles.cudnn, mode, &one, &zero, &one, &zero, x,
                                               a.in(0), x, a.in(4), x, a.out(0), channels, a.in(1),
                                               a.out(1), a.out(2), epsilon, a.in(2), a.in(3));
      });
}

const Register<VendorKernel> batch_norm_kernels({
    {"batch_norm", "cudnn", inference},
    {"batch_norm_training", "cudnn", training},
    {"batch_norm_training_grad", "cudnn", batch_norm_gradient},
});

}  // namespace
}  // namespace lockstep::cuda
