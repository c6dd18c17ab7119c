// The layers that suit any kind of example.

#include "engine/base/hash.hpp"
#include "engine/graph/layer.hpp"

namespace lockstep {
namespace {

/// Applies the op that has the layer's type as its name.
ValueId unary(const Layer& layer) {
  return layer.apply(layer.settings.at("type").text(), {layer.input});
}

ValueId binary(const Layer& layer) {
  const ValueId other = layer.output_of(layer.settings.at("with"));
  const Shape shape = layer.graph()[other].type.shape;
  // Otherwise broadcasting would line one's examples up with some other axis of the other.
  require(shape.size() == layer.shape().size(), "shapes {} and {} must have equally many axes",
          to_string(layer.shape()), to_string(shape));
  return layer.apply(layer.settings.at("type").text(), {layer.input, other});
}

ValueId concat(const Layer& layer) {
  std::vector<ValueId> inputs{layer.input};
  const Setting& with = layer.settings.at("with");
  for (const Setting& other : with.is<std::string>() ? std::vector{with} : with.items()) {
    inputs.push_back(layer.output_of(other));
  }
  return layer.apply("concat", inputs);
}

ValueId reshape(const Layer& layer) {
  Attributes attributes = layer.attributes("reshape");
  require(attributes.contains("shape"), "'shape' must be given");
  auto& shape = std::get<Shape>(attributes["shape"]);
  shape.insert(shape.begin(), layer.shape()[0]);
  return layer.graph().add_call(layer.name, "reshape", {layer.stored(layer.input)}, attributes)[0];
}

ValueId linear(const Layer& layer) {
  Layer rows = layer;
  if (layer.settings.flag_or("flatten", true)) rows.input = layer.flat_input();
  return rows.project(layer.settings.at("features").integer(1),
                      layer.settings.flag_or("bias", true));
}

ValueId dropout(const Layer& layer) {
  if (!layer.training()) return layer.input;
  return layer.apply("dropout", {layer.input, layer.assembly.seed, layer.assembly.model.step},
                     {{"stream", int64_t{stream_named(layer.name)}}});
}

ValueId layer_norm(const Layer& layer) {
  require(layer.shape().size() > 1, "the examples are single numbers, with no axis of features");
  const Shape features{layer.shape().back()};
  return layer.apply("layer_norm",
                     {layer.input, layer.keep("scale", features, Role::parameter, {1}),
                      layer.keep("bias", features, Role::parameter)});
}

const Register<LayerDef> layers({
    {"linear", {"features", "bias", "flatten"}, linear},
    {"dropout", {"ratio"}, dropout},
    {"layer_norm", {"epsilon"}, layer_norm},
    {"add", {"with"}, binary},
    {"subtract", {"with"}, binary},
    {"multiply", {"with"}, binary},
    {"divide", {"with"}, binary},
    {"matmul", {"with", "transpose_a", "transpose_b"}, binary},
    {"concat", {"with", "axis"}, concat},
    {"flatten", {}, [](const Layer& layer) { return layer.flat_input(); }},
    {"reshape", {"shape"}, reshape},
    {"transpose", {"order"}, unary},
    {"slice", {"starts", "ends", "axes", "steps"}, unary},
    {"pad", {"pads", "value"}, unary},
    {"reduce_sum", {"axes", "keep_axes"}, unary},
    {"reduce_mean", {"axes", "keep_axes"}, unary},
    {"reduce_max", {"axes", "keep_axes"}, unary},
    {"scale", {"factor"}, unary},
    {"relu", {}, unary},
    {"leaky_relu", {"slope"}, unary},
    {"clip", {"min", "max"}, unary},
    {"sigmoid", {}, unary},
    {"tanh", {}, unary},
    {"gelu", {}, unary},
    {"gelu_tanh", {}, unary},
    {"softmax", {"axis"}, unary},
    {"log_softmax", {"axis"}, unary},
});

}  // namespace
}  // namespace lockstep
