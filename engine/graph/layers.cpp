// The layers that transform their input. Those that add to the loss are in loss_layers.cpp.

#include <cmath>

#include "engine/core/hash.hpp"
#include "engine/graph/layer.hpp"

namespace lockstep {
namespace {

/// Applies an op of x, weights and an optional bias. They start as PyTorch's do.
ValueId apply_weighted(const Layer& layer, std::string_view op, ValueId x, const Shape& weights) {
  const double fan_in = double(element_count(weights)) / double(weights[0]);
  const Initializer uniform{.spread = 1 / std::sqrt(fan_in)};
  std::vector<ValueId> inputs{x, layer.keep("weight", weights, Role::parameter, uniform)};
  if (layer.settings.flag_or("bias", true)) {
    inputs.push_back(layer.keep("bias", {weights[0]}, Role::parameter, uniform));
  }
  return layer.apply(op, inputs);
}

Shape window_of(const Layer& layer) {
  const Shape x = layer.shape();
  require(x.size() == 4, "it needs examples of shape [channels,height,width], but gets {}",
          to_string(Shape(x.begin() + 1, x.end())));
  return std::get<Shape>(
      layer.settings.at("kernel").attribute(find_op("max_pool2d").attribute("kernel")));
}

ValueId linear(const Layer& layer) {
  const ValueId x = layer.flat_input();
  return apply_weighted(layer, "linear", x,
                        {layer.settings.at("features").integer(1), layer.graph()[x].type.shape[1]});
}

ValueId conv2d(const Layer& layer) {
  const Shape kernel = window_of(layer);
  const int64_t channels = layer.shape()[1];
  const int64_t groups = layer.settings.integer_or("groups", 1, 1);
  require(channels % groups == 0, "{} groups do not divide {} input channels", groups, channels);
  const int64_t filters = layer.settings.at("filters").integer(1);
  return apply_weighted(layer, "conv2d", layer.input,
                        {filters, channels / groups, kernel[0], kernel[1]});
}

ValueId max_pool2d(const Layer& layer) {
  return layer.apply("max_pool2d", {layer.input}, {{"strides", window_of(layer)}});
}

ValueId dropout(const Layer& layer) {
  if (!layer.training()) return layer.input;
  return layer.apply("dropout", {layer.input, layer.assembly.seed, layer.assembly.step},
                     {{"stream", int64_t{stream_named(layer.name)}}});
}

ValueId batch_norm(const Layer& layer) {
  const Shape channels{layer.shape()[1]};
  return layer.apply(layer.training() ? "batch_norm_training" : "batch_norm",
                     {layer.input, layer.keep("scale", channels, Role::parameter, {1}),
                      layer.keep("bias", channels, Role::parameter),
                      layer.keep("running_mean", channels, Role::statistic),
                      layer.keep("running_variance", channels, Role::statistic, {1})});
}

ValueId add(const Layer& layer) {
  return layer.apply("add", {layer.input, layer.output_of(layer.settings.at("with"))});
}

const Register<LayerDef> layers({
    {"linear", {"features", "bias"}, linear},
    {"conv2d", {"filters", "kernel", "strides", "pads", "dilations", "groups", "bias"}, conv2d},
    {"max_pool2d", {"kernel", "strides", "pads", "dilations", "ceil_mode"}, max_pool2d},
    {"dropout", {"ratio"}, dropout},
    {"batch_norm", {"epsilon", "momentum"}, batch_norm},
    {"add", {"with"}, add},
    {"flatten", {}, [](const Layer& layer) { return layer.flat_input(); }},
    {"relu", {}, [](const Layer& layer) { return layer.apply("relu", {layer.input}); }},
    {"softmax", {"axis"}, [](const Layer& layer) { return layer.apply("softmax", {layer.input}); }},
});

}  // namespace
}  // namespace lockstep
