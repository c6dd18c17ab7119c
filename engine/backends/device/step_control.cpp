#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Launch single(const Device& device, const Call& call) {
  return Launch::per_item(device, call.op, 1);
}

Plan increment(const Device& device, const Call& call) {
  return {[launch = single(device, call)](const Arguments& a) { launch(a.out<int32_t>(0)); }};
}

Plan learning_rate(const Device& device, const Call& call) {
  const auto base = float(call.real("base"));
  const auto warmup_steps = int32_t(call.integer("warmup_steps"));
  const auto decay_steps = int32_t(call.integer("decay_steps"));
  const auto decay = float(call.real("decay"));
  const auto cosine_steps = int32_t(call.integer("cosine_steps"));
  const auto final_share = float(call.real("final_share"));
  return {[=, launch = single(device, call)](const Arguments& a) {
    launch(a.in<int32_t>(0), a.out(0), base, warmup_steps, decay_steps, decay, cosine_steps,
           final_share);
  }};
}

Plan gradient_gain(const Device& device, const Call& call) {
  const auto max_norm = float(call.real("max_norm"));
  return {[=, launch = single(device, call)](const Arguments& a) {
    launch(a.in(0), a.in(1), a.out(0), max_norm);
  }};
}

Plan loss_scale(const Device& device, const Call& call) {
  const auto interval = int32_t(call.integer("interval"));
  return {[=, launch = single(device, call)](const Arguments& a) {
    launch(a.in(0), a.out(0), a.out<int32_t>(1), a.out<int32_t>(2), interval);
  }};
}

const Register<SharedKernel> step_control_kernels({
    {"increment", "plain", increment},
    {"learning_rate", "plain", learning_rate},
    {"gradient_gain", "plain", gradient_gain},
    {"loss_scale", "plain", loss_scale},
});

}  // namespace
}  // namespace lockstep
