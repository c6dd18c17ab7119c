// The layers for examples that have channels.

#include "engine/graph/layer.hpp"

namespace lockstep {
namespace {

Shape images(const Layer& layer) { return layer.shape_as("channels,height,width"); }

Shape window_of(const Layer& layer) {
  images(layer);
  return std::get<Shape>(
      layer.settings.at("kernel").attribute(find_op("max_pool2d").attribute("kernel")));
}

ValueId conv2d(const Layer& layer) {
  const Shape kernel = window_of(layer);
  const int64_t channels = layer.shape()[1];
  const int64_t groups = layer.settings.integer_or("groups", 1, 1);
  require(channels % groups == 0, "{} groups do not divide {} input channels", groups, channels);
  const int64_t filters = layer.settings.at("filters").integer(1);
  return layer.apply_weighted("conv2d", layer.input,
                              {filters, channels / groups, kernel[0], kernel[1]},
                              layer.settings.flag_or("bias", true));
}

ValueId pool(const Layer& layer) {
  return layer.apply(layer.settings.at("type").text(), {layer.input},
                     {{"strides", window_of(layer)}});
}

template <bool average>
ValueId global_pool(const Layer& layer) {
  images(layer);
  return layer.apply(average ? "reduce_mean" : "reduce_max", {layer.input},
                     {{"axes", Shape{2, 3}}});
}

ValueId roi_max_pool(const Layer& layer) {
  return layer.apply("roi_max_pool", {layer.input, layer.output_of(layer.settings.at("boxes"))});
}

ValueId batch_norm(const Layer& layer) {
  require(layer.shape().size() > 1, "the examples are single numbers, with no axis of channels");
  const Shape channels{layer.shape()[1]};
  return layer.apply(layer.training() ? "batch_norm_training" : "batch_norm",
                     {layer.input, layer.keep("scale", channels, Role::parameter, {1}),
                      layer.keep("bias", channels, Role::parameter),
                      layer.keep("running_mean", channels, Role::statistic),
                      layer.keep("running_variance", channels, Role::statistic, {1})});
}

/// The basic block of He, Zhang, Ren and Sun (2015).
ValueId residual_block(const Layer& block, int64_t filters, int64_t stride) {
  const auto normalised_conv = [&](std::string_view suffix, ValueId x, int64_t kernel,
                                   int64_t step) {
    const Layer conv = block.part(fmt::format("conv{}", suffix), x);
    const ValueId y =
        conv.apply_weighted("conv2d", x, {filters, conv.shape()[1], kernel, kernel}, false,
                            {{"strides", Shape(2, step)}, {"pads", Shape(4, kernel / 2)}});
    return batch_norm(block.part(fmt::format("norm{}", suffix), y));
  };
  ValueId y = normalised_conv("1", block.input, 3, stride);
  y = normalised_conv("2", block.part("relu", y).apply("relu", {y}), 3, 1);
  const bool fits = stride == 1 && block.shape()[1] == filters;
  const ValueId shortcut =
      fits ? block.input : normalised_conv("_shortcut", block.input, 1, stride);
  return block.apply("relu", {block.part("sum", y).apply("add", {y, shortcut})});
}

ValueId residual(const Layer& layer) {
  const int64_t filters = layer.settings.integer_or("filters", images(layer)[1], 1);
  const Setting* blocks = layer.settings.find("blocks");
  ValueId y = layer.input;
  for (int64_t i = 0; i < (blocks ? blocks->integer(1, 1000) : 1); ++i) {
    y = residual_block(layer.part(fmt::format("block{}", i + 1), y), filters,
                       i == 0 ? layer.settings.integer_or("stride", 1, 1) : 1);
  }
  return y;
}

const Register<LayerDef> image_layers({
    {"conv2d", {"filters", "kernel", "strides", "pads", "dilations", "groups", "bias"}, conv2d},
    {"max_pool2d", {"kernel", "strides", "pads", "dilations", "ceil_mode"}, pool},
    {"avg_pool2d", {"kernel", "strides", "pads", "dilations", "ceil_mode", "count_padding"}, pool},
    {"global_avg_pool", {}, global_pool<true>},
    {"global_max_pool", {}, global_pool<false>},
    {"roi_max_pool", {"boxes", "bins", "scale"}, roi_max_pool},
    {"batch_norm", {"epsilon", "momentum"}, batch_norm},
    {"residual", {"filters", "blocks", "stride"}, residual},
});

}  // namespace
}  // namespace lockstep
