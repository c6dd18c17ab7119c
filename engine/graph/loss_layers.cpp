// Layers that add a term to the training loss, and pass their input on unchanged.

#include "engine/graph/layer.hpp"

namespace lockstep {
namespace {

/// The logits behind `scores`. A softmax is looked through, since the log of its output underflows.
ValueId logits_behind(const Graph& graph, ValueId scores) {
  for (const Node& node : graph.nodes()) {
    if (node.call.op != "softmax" || node.outputs[0] != graph[scores].storage) continue;
    const int64_t axis = node.call.integer("axis");
    const Shape& shape = node.call.shape(0);
    require(shape[axis < 0 ? axis + std::ssize(shape) : axis] == graph[scores].type.shape[1] &&
                axis != 0 && axis != -std::ssize(shape),
            "the softmax before it must run along the classes");
    return node.inputs[0];
  }
  return scores;
}

ValueId cross_entropy(const Layer& layer) {
  Assembly& assembly = layer.assembly;
  const ValueId scores = layer.flat_input();
  const Shape shape = layer.graph()[scores].type.shape;
  require(shape[1] == assembly.network.classes, "it gets {} scores, but 'classes' is {}", shape[1],
          assembly.network.classes);
  const ValueId logits = layer.graph().view(logits_behind(layer.graph(), scores), shape);
  assembly.logits = logits;
  if (layer.training()) {
    assembly.losses.push_back(layer.apply("cross_entropy", {logits, assembly.model.labels}));
  }
  return layer.input;
}

ValueId center_loss(const Layer& layer) {
  Assembly& assembly = layer.assembly;
  const ValueId x = layer.flat_input();
  const ValueId centers = layer.keep(
      "centers", {assembly.network.classes, layer.graph()[x].type.shape[1]}, Role::statistic);
  if (!layer.training()) return layer.input;

  const ValueId labels = assembly.model.labels;
  assembly.losses.push_back(layer.apply("center_loss", {x, labels, centers}));
  assembly.after_backward.emplace_back(
      [=, name = layer.name, alpha = layer.attributes("center_shifts")](Graph& graph) {
        const ValueId shifts =
            graph.add_call(name, "center_shifts", {x, labels, centers}, alpha, name + ".shifts")[0];
        graph.add_call(name, "scatter_add", {centers, labels, shifts});
      });
  return layer.input;
}

const Register<LayerDef> layers({
    {"cross_entropy", {}, cross_entropy},
    {"center_loss", {"alpha", "lambda"}, center_loss},
});

}  // namespace
}  // namespace lockstep
