// Every op that only moves elements is a copy from one walk to another.

#include <algorithm>

#include "engine/backends/device/device.hpp"

namespace lockstep {
namespace {

Plan gather(const Device& device, const Call& call) {
  const Walk from = source_walk(call);
  return {[=, to = dense_walk(from.count), copy = Launch::per_item(device, "copy", from.count)](
              const Arguments& a) { copy(a.in(0), a.out(0), from, to); }};
}

/// The rest of the output gets `background`.
Plan scatter(const Device& device, const Call& call, const Walk& to, float background) {
  const Index count = call.outputs[0].count();
  const Launch fill = Launch::per_item(device, "fill", count);
  const Launch copy = Launch::per_item(device, "copy", to.count);
  return {[=, from = dense_walk(to.count)](const Arguments& a) {
    fill(a.out(0), Index{0}, count, background);
    copy(a.in(0), a.out(0), from, to);
  }};
}

Plan slice_grad(const Device& device, const Call& call) {
  return scatter(device, call, slice_walk(call, call.outputs[0].shape, call.shape(0)), 0);
}

Plan pad(const Device& device, const Call& call) {
  const Shape strides = strides_of(call.outputs[0].shape);
  Index start = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    start += call.list("pads")[axis] * strides[axis];
  }
  return scatter(device, call, walk_of(call.shape(0), strides, start), float(call.real("value")));
}

Plan concat(const Device& device, const Call& call) {
  const Shape strides = strides_of(call.outputs[0].shape);
  const size_t axis = from_start(call.integer("axis"), strides);
  std::vector<Walk> places;
  Index start = 0;
  for (const TensorType& input : call.inputs) {
    places.push_back(walk_of(input.shape, strides, start));
    start += input.shape[axis] * strides[axis];
  }
  const Launch copy =
      Launch::per_item(device, "copy", std::ranges::max(places, {}, &Walk::count).count);
  return {[=](const Arguments& a) {
    for (size_t i = 0; i < places.size(); ++i) {
      copy(a.in(i), a.out(0), dense_walk(places[i].count), places[i]);
    }
  }};
}

Plan convert(const Device& device, const Call& call) {
  const Index count = call.outputs[0].count();
  return {[=, launch = Launch::per_item(device, call.op, count)](const Arguments& a) {
    launch(a.in(0), a.out(0), Index{0}, count);
  }};
}

const Register<SharedKernel> layout_kernels({
    {"reshape", "copy", gather},
    {"assign", "copy", gather},
    {"expand", "copy", gather},
    {"transpose", "copy", gather},
    {"slice", "copy", gather},
    {"slice_grad", "copy", slice_grad},
    {"pad", "copy", pad},
    {"concat", "copy", concat},
    {"narrow", "copy", convert},
    {"widen", "copy", convert},
});

}  // namespace
}  // namespace lockstep
