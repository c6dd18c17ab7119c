// Layers that add a term to the training loss, and pass their input on unchanged.

#include "engine/graph/layer.hpp"

namespace lockstep {
namespace {

void require_classes(const Layer& layer) {
  require(layer.assembly.network.classes > 0, "this loss needs 'classes', which is missing");
}

ValueId labels_of(const Layer& layer) {
  const ValueId labels = layer.assembly.model.fields[labels_field];
  return layer.graph().view(labels, {layer.graph()[labels].type.count()});
}

/// The input, with a row for each label.
ValueId rows_of(const Layer& layer) {
  const Shape x = layer.shape();
  const Shape labels = layer.graph()[layer.assembly.model.fields[labels_field]].type.shape;
  require(x.size() >= labels.size() && std::equal(labels.begin(), labels.end(), x.begin()),
          "the input has shape {}, which does not start with the labels' {}", to_string(x),
          to_string(labels));
  const int64_t rows = element_count(labels);
  return layer.graph().view(layer.input, {rows, element_count(x) / rows});
}

/// The softmax or sigmoid that made `scores`, if one did. A loss takes its input, so whatever else
/// stands between the two would be lost, and is an error.
const Node* squashing_behind(const Graph& graph, ValueId scores, std::string_view op) {
  for (const char* between : {"reshape", "clip", "scale", "dropout", "transpose", "slice", "pad"}) {
    const Node* node = written_by(graph, scores, between);
    const Node* squashing = node ? squashing_behind(graph, node->inputs[0], op) : nullptr;
    if (!squashing) continue;
    require(node->call.op == "reshape",
            "a loss takes logits, or comes straight after a {}, but '{}' stands between them", op,
            node->layer);
    return squashing;
  }
  return written_by(graph, scores, op);
}

/// The logits behind `scores`. A softmax is looked through, since the log of its output underflows.
ValueId logits_behind(const Graph& graph, ValueId scores) {
  const Node* softmax = squashing_behind(graph, scores, "softmax");
  if (!softmax) return scores;
  const Shape& shape = softmax->call.shape(0);
  const int64_t axis = (softmax->call.integer("axis") + std::ssize(shape)) % std::ssize(shape);
  const int64_t classes = graph[scores].type.shape[1];
  require(axis != 0 && shape[axis] == classes &&
              element_count({shape.begin() + axis, shape.end()}) == classes,
          "the softmax before it must run along the classes");
  return softmax->inputs[0];
}

void add_loss(const Layer& layer, std::string_view op, const std::vector<ValueId>& inputs) {
  const double weight = layer.settings.real_or("weight", 1);
  require(weight > 0 && weight < 1e30, "'weight' is {}, but must be a finite number above 0",
          weight);
  ValueId loss = layer.apply(op, inputs);
  if (weight != 1) {
    loss = layer.graph().add_call(layer.name, "scale", {loss}, {{"factor", weight}},
                                  layer.name + ".weighted")[0];
  }
  layer.assembly.losses.push_back(loss);
}

ValueId cross_entropy(const Layer& layer) {
  Assembly& assembly = layer.assembly;
  require_classes(layer);
  const ValueId scores = rows_of(layer);
  const Shape shape = layer.graph()[scores].type.shape;
  require(shape[1] == assembly.network.classes, "got {} scores, but 'classes' is {}", shape[1],
          assembly.network.classes);
  const ValueId logits = layer.graph().view(logits_behind(layer.graph(), scores), shape);
  assembly.logits = logits;
  if (layer.training()) add_loss(layer, "cross_entropy", {logits, labels_of(layer)});
  return layer.input;
}

/// The labels as rows of one 1 among 0s. For a single score, that is the second class's column.
ValueId labels_as_target(const Layer& layer, int64_t scores) {
  const Layer target = layer.part("target", labels_of(layer));
  const ValueId rows =
      target.apply("one_hot", {target.input}, {{"classes", layer.assembly.network.classes}});
  return scores > 1 ? rows
                    : target.apply("slice", {rows},
                                   {{"starts", Shape{1}}, {"ends", Shape{2}}, {"axes", Shape{1}}});
}

/// In a network without classes, the labels are real numbers, and the input predicts them.
ValueId regression_loss(const Layer& layer, const std::string& op) {
  Graph& graph = layer.graph();
  const ValueId labels = layer.assembly.model.fields[labels_field];
  const Shape shape = layer.shape();
  const Shape example(shape.begin() + 1, shape.end());
  const int64_t targets = element_count(layer.assembly.network.fields[labels_field].shape);
  require(element_count(example) == targets,
          "got {} predictions for an example with {} labels; to learn as many, write labels = {}",
          element_count(example), targets, to_string(example));
  const Shape column{element_count(shape), 1};
  const ValueId predictions = graph.view(layer.input, column);
  layer.assembly.logits = predictions;
  if (layer.training()) add_loss(layer, op, {predictions, graph.view(labels, column)});
  return layer.input;
}

/// A loss against `target`, or else against the labels.
ValueId mean_loss(const Layer& layer) {
  Graph& graph = layer.graph();
  const std::string& op = layer.settings.at("type").text();
  const bool takes_logits = op == "binary_cross_entropy";
  const Node* sigmoid = takes_logits ? squashing_behind(graph, layer.input, "sigmoid") : nullptr;
  const ValueId x = sigmoid ? graph.view(sigmoid->inputs[0], layer.shape()) : layer.input;
  const Setting* given = layer.settings.find("target");
  if (layer.assembly.network.classes == 0 && !takes_logits &&
      (!given || given->text() == "labels")) {
    return regression_loss(layer, op);
  }
  if (given) {
    const ValueId target = layer.output_of(*given);
    if (layer.training()) add_loss(layer, op, {x, target});
    return layer.input;
  }
  require_classes(layer);
  const Shape shape = graph[rows_of(layer)].type.shape;
  const int64_t classes = layer.assembly.network.classes;
  require(shape[1] == classes || (takes_logits && shape[1] == 1 && classes == 2),
          "got {} scores, but 'classes' is {}; leave that out for regression, or give a 'target' "
          "to learn anything but the labels",
          shape[1], classes);
  const ValueId scores = graph.view(x, shape);
  layer.assembly.logits = scores;
  if (layer.training()) add_loss(layer, op, {scores, labels_as_target(layer, shape[1])});
  return layer.input;
}

ValueId center_loss(const Layer& layer) {
  Assembly& assembly = layer.assembly;
  require_classes(layer);
  const ValueId rows = rows_of(layer);
  const ValueId centers = layer.keep(
      "centers", {assembly.network.classes, layer.graph()[rows].type.shape[1]}, Role::statistic);
  if (!layer.training()) return layer.input;

  const ValueId x = layer.stored(rows);
  const ValueId labels = labels_of(layer);
  add_loss(layer, "center_loss", {x, labels, centers});
  assembly.after_backward.emplace_back(
      [=, name = layer.name, alpha = layer.attributes("center_shifts")](Graph& graph) {
        const ValueId shifts =
            graph.add_call(name, "center_shifts", {x, labels, centers}, alpha, name + ".shifts")[0];
        graph.add_call(name, "scatter_add", {centers, labels, shifts});
      });
  return layer.input;
}

const Register<LayerDef> loss_layers({
    {"cross_entropy", {"weight"}, cross_entropy},
    {"binary_cross_entropy", {"target", "weight"}, mean_loss},
    {"mean_squared_error", {"target", "weight"}, mean_loss},
    {"smooth_l1", {"target", "weight", "beta"}, mean_loss},
    {"center_loss", {"alpha", "lambda", "weight"}, center_loss},
});

}  // namespace
}  // namespace lockstep
