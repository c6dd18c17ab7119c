#include "engine/graph/network.hpp"

#include <algorithm>
#include <cmath>

#include "engine/base/file.hpp"
#include "engine/base/text.hpp"
#include "engine/graph/layer.hpp"

namespace lockstep {
namespace {

/// The name given, or else the type and a number: relu1, relu2.
std::string layer_name(const Assembly& assembly, const Setting& settings, int ordinal) {
  const Setting* given = settings.find("name");
  const std::string name =
      given ? given->identifier() : fmt::format("{}{}", settings.at("type").text(), ordinal);
  if (assembly.outputs.contains(name)) {
    (given ? *given : settings).reject(fmt::format("the name '{}' is already taken", name));
  }
  return name;
}

void add_layers(Assembly& assembly) {
  const auto& kinds = registered<LayerDef>();
  std::map<std::string, int> seen;
  ValueId previous = assembly.model.fields[input_field];
  for (const Setting& settings : assembly.network.file.at("layer").items()) {
    const LayerDef& kind = kinds[settings.at("type").choice(names_of(kinds))];
    std::vector<std::string> keys{"type", "name", "from"};
    keys.insert(keys.end(), kind.keys.begin(), kind.keys.end());
    settings.allow_only(keys);

    Layer layer{assembly, settings, layer_name(assembly, settings, ++seen[kind.name]), previous};
    if (const Setting* from = settings.find("from")) layer.input = layer.output_of(*from);
    previous = settings.blame([&] { return kind.build(layer); }, "layer '" + layer.name + "': ");
    const Shape& shape = assembly.model.graph[previous].type.shape;
    if (shape.empty() || shape[0] != assembly.options.batch) {
      settings.reject(
          fmt::format("layer '{}' gives shape {}, but axis 0 must stay that of the {} examples",
                      layer.name, to_string(shape), assembly.options.batch));
    }
    assembly.outputs[layer.name] = previous;
  }
}

/// A list of sizes, or a table of `shape` and `below`.
Field field_of(const Setting& setting) {
  Field field{.name =
                  Setting{.name = "a field's name", .place = setting.place, .value = setting.name}
                      .identifier()};
  const Setting* sizes = &setting;
  if (setting.is<Setting::Table>()) {
    setting.allow_only({"shape", "below"});
    // Examples are held as floats, which count exactly only so far.
    if (const Setting* below = setting.find("below")) field.below = below->integer(1, 1 << 24);
    sizes = setting.find("shape");
  }
  if (sizes) field.shape = sizes->shape();
  return field;
}

std::vector<Field> fields_of(const Setting& file, int64_t classes) {
  const Setting* labels = file.find("labels");
  std::vector<Field> fields{field_of(file.at("input")),
                            {"labels", labels ? labels->shape() : Shape{}, classes}};
  if (fields[0].shape.empty()) file.at("input").reject("'input' needs at least one size");
  const Setting* more = file.find("fields");
  for (const Setting& setting : more ? more->entries() : std::vector<Setting>{}) {
    if (std::ranges::count(fields, setting.name, &Field::name) > 0) {
      setting.reject(fmt::format("the name '{}' is already taken", setting.name));
    }
    fields.push_back(field_of(setting));
  }
  return fields;
}

/// 0 for regression: a file without 'classes' that has a loss on real numbers.
int64_t classes_of(const Setting& file) {
  const auto regresses = [](const Setting& layer) {
    const std::string& type = layer.at("type").text();
    return type == "mean_squared_error" || type == "smooth_l1";
  };
  if (!file.find("classes") && std::ranges::any_of(file.at("layer").items(), regresses)) return 0;
  return file.at("classes").integer(2, 1 << 24);
}

}  // namespace

int64_t Model::stored_values() const {
  int64_t count = 0;
  for (const Role role : {Role::parameter, Role::statistic}) {
    for (const ValueId id : graph.with_role(role)) count += graph[id].type.count();
  }
  return count;
}

bool Field::holds(double value) const {
  return below == 0 || (value >= 0 && value < double(below) && value == std::floor(value));
}

TensorType Field::batch_type(int64_t batch, DType real) const {
  TensorType type{below > 0 ? DType::i32 : real, shape};
  type.shape.insert(type.shape.begin(), batch);
  return type;
}

Batch Network::make_batch(int64_t size) const {
  Batch result;
  for (const Field& field : fields) result.emplace_back(field.batch_type(size));
  return result;
}

Model build_model(const Network& network, const BuildOptions& options) {
  Assembly assembly{
      .network = network, .options = options, .model = {Graph(options.seed, options.precision)}};
  Model& model = assembly.model;
  Graph& graph = model.graph;
  network.file.at("input").blame([&] {
    for (const Field& field : network.fields) {
      model.fields.push_back(graph.add_value(
          field.name, field.batch_type(options.batch, assembly.wide()), Role::input));
      assembly.outputs[field.name] = model.fields.back();
    }
  });
  if (options.mode == Mode::training) {
    assembly.seed =
        graph.add_value("random.seed", {DType::i32, {}}, Role::state, {double(options.seed)});
    assembly.model.step = graph.add_value("step.count", {DType::i32, {}}, Role::state);
    graph.add_call("step", "increment", {assembly.model.step});
  }

  add_layers(assembly);
  if (!assembly.logits) {
    network.file.at("layer").reject(
        "no layer, such as \"cross_entropy\", compares with the labels, so nothing is learned; "
        "for regression, leave out 'classes' and give \"mean_squared_error\" no 'target'");
  }
  model.logits = *assembly.logits;
  if (options.mode == Mode::training) {
    add_training(assembly);
  } else {
    for (const auto& update : assembly.after_backward) update(graph);
  }
  return std::move(model);
}

Network load_network(const std::filesystem::path& file) {
  return parse_network(file.stem().string(), read_file(file), file);
}

Network parse_network(std::string name, std::string text, const std::filesystem::path& origin) {
  Setting file = parse_toml(text, origin);
  file.allow_only({"input", "labels", "fields", "classes", "data", "batch", "epochs", "optimizer",
                   "layer", "check", "columns"});
  if (const Setting* columns = file.find("columns")) columns->allow_only({"labels", "ignore"});
  Network network{.name = std::move(name),
                  .text = std::move(text),
                  .classes = classes_of(file),
                  .batch = file.integer_or("batch", 128, 1),
                  .epochs = file.integer_or("epochs", 5, 1)};
  network.fields = fields_of(file, network.classes);
  const std::vector<std::string> sources{"fashion-mnist", "text",    "xor",
                                         "reviews",       "figures", "scenes"};
  network.data = sources[file.find("data") ? file.at("data").choice(sources) : 0];
  network.file = std::move(file);
  build_model(network, {.batch = network.batch});
  return network;
}

}  // namespace lockstep
