#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Plan embedding(const Device& device, const Call& call) {
  const Index count = call.inputs[1].count();
  const Index width = call.shape(0)[1];
  return {[=, launch = Launch::per_item(device, call.op, count * width)](const Arguments& a) {
    launch(a.in(0), a.in<int32_t>(1), a.out(0), count, width);
  }};
}

Plan embedding_gradient(const Device& device, const Call& call) {
  const Index count = call.inputs[0].count();
  const Index rows = call.outputs[0].shape[0];
  const Index width = call.outputs[0].shape[1];
  const auto stripes = int32_t(std::min<Index>(rows, 16));
  const auto padding_index = int32_t(call.integer("padding_index"));
  const Launch launch = Launch::per_item(device, call.op, stripes * width);
  return downcast_from_workspace(device, rows * width, [=](const Arguments& a) {
    launch(a.in<int32_t>(0), a.in(1), a.workspace, count, rows, width, stripes, padding_index);
  });
}

Plan one_hot(const Device& device, const Call& call) {
  const Index count = call.inputs[0].count();
  const Index classes = call.integer("classes");
  return {[=, launch = Launch::per_item(device, call.op, count * classes)](const Arguments& a) {
    launch(a.in<int32_t>(0), a.out(0), count, classes);
  }};
}

const Register<SharedKernel> embedding_kernels({
    {"embedding", "plain", embedding},
    {"embedding_grad", "ordered", embedding_gradient},
    {"one_hot", "plain", one_hot},
});

}  // namespace
}  // namespace lockstep
