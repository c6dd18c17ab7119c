#include "engine/graph/network.hpp"

#include "engine/backends/backends.hpp"
#include "engine/tests/support.hpp"
#include "engine/train/predictor.hpp"

namespace lockstep {
namespace {

ValueId named(const Graph& graph, std::string_view name) {
  return ValueId(std::ranges::find(graph.values(), name, &Value::name) - graph.values().begin());
}

TEST(Network, MistakesNameTheFileTheLineAndTheCause) {
  struct Mistake {
    std::string from, to, place, cause;
  };
  const std::vector<Mistake> mistakes{
      {"classes = 3", "classes = ", ":2:", "expected value"},
      {"classes = 3", "classes = \"3\"", ":2:", "'classes' must be a whole number, not text"},
      {"classes = 3", "", ":1:", "'classes' is missing"},
      {"batch = 4", "bach = 4", ":3:", "unknown key 'bach'; did you mean 'batch'?"},
      {"batch = 4", "batch = 0", ":3:", "must be at least 1"},
      {"\"adam\"", "\"adm\"", ":6:", "did you mean 'adam'?"},
      {"learning_rate = 0.01", "learning_rate = nan", ":7:", "finite number above 0"},
      {"learning_rate = 0.01", "learning_rate = 0.01\nbeta1 = 1.0", ":5:", "'beta1' is 1"},
      {"\"conv2d\"", "\"conv\"", ":11:", "did you mean 'conv2d'?"},
      {"filters = 4", "filters = 4.0", ":12:", "not a decimal number"},
      {"kernel = [3, 2]", "kernel = [30, 2]", ":9:", "layer 'conv': conv2d: a window of 30"},
      {"pads = [1, 0, 1, 1]", "pads = [1, 0]", ":14:", "must have 4 entries"},
      {"name = \"norm\"", "name = \"conv\"", ":17:", "already taken"},
      {"name = \"norm\"", "name = \"a/b\"", ":17:", "letters, digits"},
      {"with = \"conv\"", "with = \"logits\"", ":25:", "unknown earlier layer 'logits'"},
      {"features = 9", "features = 2000000000", ":31:", "GB"},
      {"alpha = 0.5", "alpha = 1.5", ":38:", "must be at most 1"},
      {"features = 3", "features = 4", ":53:", "got 4 scores, but 'classes' is 3"},
      {"type = \"softmax\"", "type = \"softmax\"\naxis = 0", ":54:", "must run along the classes"},
      {"\"cross_entropy\"", "\"relu\"", ":9:", "nothing is learned"},
  };
  const Scratch scratch;
  for (const Mistake& mistake : mistakes) {
    const std::string file =
        scratch.write("net.toml", replaced(small_network, mistake.from, mistake.to));
    EXPECT_THAT(error_of([&] { load_network(file); }),
                AllOf(HasSubstr(file + mistake.place), HasSubstr(mistake.cause)));
  }
}

TEST(Network, AFileSavedOnWindowsReadsAlike) {
  const Scratch scratch;
  std::string text = "\xEF\xBB\xBF";
  for (const char c : std::string_view(small_network)) {
    text += c == '\n' ? " \r\n" : std::string(1, c);
  }
  // conv 52, norm 16, hidden 333, centers 27, logits 30.
  EXPECT_EQ(
      build_model(load_network(scratch.write("net.toml", text)), {.batch = 2}).stored_values(),
      458);
}

/// The layers that `small_network` lacks.
constexpr const char* sequence_network = R"(input = { shape = [4], below = 5 }
labels = [4]
classes = 3
fields = { length = { below = 5 }, start = [2], hidden_keys = [4], boxes = { shape = [1, 4], below = 4 } }
optimizer = { type = "sgd", learning_rate = 0.1 }
layer = [
  { type = "embedding", features = 4 },
  { type = "positions", name = "placed" },
  { type = "attention", heads = 2, causal = true, mask = "hidden_keys" },
  { type = "multiply", with = "placed" },
  { type = "layer_norm", name = "normal" },
  { type = "linear", name = "seed", from = "start", features = 2 },
  { type = "gru", from = "normal", features = 2, layers = 2, bidirectional = true, lengths = "length", initial_state = "seed" },
  { type = "lstm", name = "read", features = 4, peepholes = true, carry_state = true },
  { type = "matmul", with = "normal", transpose_b = true },
  { type = "gelu" },
  { type = "reshape", shape = [1, 4, -1] },
  { type = "residual", filters = 2 },
  { type = "pad", pads = [0, 0, 1, 0, 0, 0, 0, 1] },
  { type = "avg_pool2d", kernel = 2, strides = 1 },
  { type = "roi_max_pool", boxes = "boxes", bins = 1 },
  { type = "flatten" },
  { type = "smooth_l1", target = "start", weight = 0.5 },
  { type = "concat", from = "read", with = "normal" },
  { type = "linear", features = 3, flatten = false },
  { type = "mean_squared_error" },
  { type = "cross_entropy" },
]
)";

Batch random_batch(const Network& network, int seed) {
  Batch batch = network.make_batch(4);
  Random random(seed, 0);
  for (size_t i = 0; i < batch.size(); ++i) {
    const int64_t below = network.fields[i].below;
    for (double& value : batch[i].values) {
      value = below > 0 ? double(random.below(below)) : random.normal();
    }
  }
  return batch;
}

void expect_finite_differences(const char* text, size_t parameters) {
  const Network network = parse_network("net", text, "net.toml");
  const Model model = build_model(network, {.batch = 4, .precision = {DType::f64}});
  const Graph& graph = model.graph;
  const auto backend = open_backend("ref");
  const Batch batch = random_batch(network, 0);
  const auto step = [&](ValueId parameter, int64_t index, double shift, ValueId wanted) {
    Store store;
    Executor executor(*backend, graph, store);
    Tensor start = graph.initial(parameter);
    start[index] += shift;
    executor.write(parameter, start.values);
    write_batch(executor, model, batch);
    executor.run();
    return executor.read(wanted);
  };
  ASSERT_EQ(graph.with_role(Role::parameter).size(), parameters);
  for (const ValueId parameter : graph.with_role(Role::parameter)) {
    const Tensor gradient = step(parameter, 0, 0, named(graph, graph[parameter].name + ".grad"));
    for (int64_t i = 0; i < gradient.count(); i += 1 + gradient.count() / 8) {
      const double h = 1e-6;
      const double rise =
          step(parameter, i, h, model.loss)[0] - step(parameter, i, -h, model.loss)[0];
      EXPECT_NEAR(gradient[i], rise / (2 * h), 1e-7) << graph[parameter].name << " " << i;
    }
  }
}

// Covers what the ops' own checks cannot: branches, views and sums of losses.
TEST(Network, GradientsMatchFiniteDifferences) {
  expect_finite_differences(small_network, 8);
  expect_finite_differences(sequence_network, 34);
}

// In a network a recurrence's gradient starts from what its forward call left, and alone it does
// not.
TEST(Network, PairedGradientsAreThoseOfTheRowsAlone) {
  const Network network = parse_network("net", sequence_network, "net.toml");
  const Model model = build_model(network, {.batch = 4});
  const auto backend = open_backend("cpu");
  Store store;
  Executor executor(*backend, model.graph, store);
  int paired = 0;
  const auto compare = [&](const Node& node, const Kernel& kernel, const auto& issue) {
    issue();
    if (node.call.op != "lstm_grad" && node.call.op != "gru_grad") return;
    ++paired;
    std::vector<Buffer> buffers;
    const auto buffer = [&](size_t bytes) {
      return buffers.emplace_back(backend->allocate(bytes)).get();
    };
    std::vector<void*> inputs;
    std::vector<void*> outputs;
    for (const ValueId id : node.inputs) {
      inputs.push_back(buffer(model.graph[id].type.bytes()));
      backend->upload(executor.read(id).encode(), inputs.back());
    }
    outputs.reserve(node.call.outputs.size());
    for (const TensorType& type : node.call.outputs) outputs.push_back(buffer(type.bytes()));
    const Plan alone = std::get<Plan>(backend->prepare(kernel, node.call));
    alone.run({inputs, outputs, buffer(alone.workspace_bytes)});
    for (size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_EQ(executor.read(node.outputs[i]).values,
                backend->read(outputs[i], node.call.outputs[i]).values)
          << node.layer << ", output " << i;
    }
  };
  for (const int seed : {0, 1}) {
    write_batch(executor, model, random_batch(network, seed));
    executor.run(compare);
  }
  EXPECT_EQ(paired, 6);
}

TEST(Network, MistakesWithFieldsAndSequencesAreNamed) {
  const std::vector<std::array<std::string, 3>> mistakes{
      {"length = { below = 5 }", "length = { below = 6 }",
       "'length' can hold 5, but there are only 4 steps"},
      {"lengths = \"length\"", "lengths = \"start\"", "'start' is not a field with 'below'"},
      {"heads = 2", "heads = 3", "3 heads do not divide 4 features"},
      {"features = 4 }", "features = 4, padding_index = 5 }", "the table has 5 rows"},
      {"peepholes = true", "bidirectional = true", "'carry_state' goes with neither"},
      {"type = \"gelu\"", "type = \"reduce_sum\"", "axis 0 must stay that of the 128 examples"},
      {"with = \"placed\"", "with = \"start\"", "must have equally many axes"},
      {"labels = [4]", "labels = [5]", "does not start with the labels' [128,5]"},
      {"hidden_keys = [4]", "labels = [4]", "the name 'labels' is already taken"},
      {"0.1 }", "0.1, schedule = { decay = 0.5 } }", "'decay_steps' is missing"},
      {"0.1 }", "0.1, clip_norm = 0 }", "'clip_norm' must be a finite number above 0"},
  };
  for (const auto& [from, to, cause] : mistakes) {
    const std::string text = replaced(sequence_network, from, to);
    EXPECT_THAT(error_of([&] { parse_network("net", text, "net.toml"); }),
                AllOf(HasSubstr("net.toml:"), HasSubstr(cause)));
  }
}

TEST(Network, ALossNeverTakesProbabilitiesForLogits) {
  const auto with = [](const std::string& layer) {
    return parse_network(
        "net",
        replaced(small_network, "type = \"softmax\"", "type = \"softmax\"\n[[layer]]\n" + layer),
        "net.toml");
  };
  const Model model = build_model(with("type = 'reshape'\nshape = [3]"), {.batch = 4});
  EXPECT_EQ(model.graph[model.logits].name, "logits");
  EXPECT_THAT(error_of([&] { with("type = 'clip'\nmin = 1e-7"); }),
              HasSubstr("'clip1' stands between them"));
}

TEST(Network, ACarriedStateJoinsTwoBatchesIntoOneSequence) {
  const auto last_step = [](int steps, const std::vector<std::vector<double>>& batches) {
    const Network network = parse_network("net",
                                          fmt::format(R"(input = [{}, 1]
classes = 2
optimizer = {{ type = "sgd", learning_rate = 0.1 }}
layer = [{{ type = "lstm", features = 2, layers = 2, carry_state = true, last_only = true }}, {{ type = "cross_entropy" }}])",
                                                      steps),
                                          "net.toml");
    const Model model = build_model(network, {.mode = Mode::inference});
    const auto backend = open_backend("cpu");
    Store store;
    Executor executor(*backend, model.graph, store);
    for (const std::vector<double>& batch : batches) {
      executor.write(model.fields[input_field], batch);
      executor.run();
    }
    return executor.read(model.logits)[0];
  };
  EXPECT_NEAR(last_step(2, {{3, -1}, {0.5, 2}}), last_step(4, {{3, -1, 0.5, 2}}), 1e-6);
  EXPECT_GT(std::abs(last_step(2, {{0.5, 2}}) - last_step(4, {{3, -1, 0.5, 2}})), 1e-3);
}

TEST(Network, TheInputGetsNoGradient) {
  const Scratch scratch;
  const Model model =
      build_model(load_network(scratch.write("net.toml", small_network)), {.batch = 4});
  const auto count = [&](std::string_view op) {
    return std::ranges::count(model.graph.nodes(), op,
                              [](const Node& node) { return node.call.op; });
  };
  EXPECT_EQ(count("conv2d_grad_weight"), 1);
  EXPECT_EQ(count("conv2d_grad_input"), 0);
}

TEST(Executor, RefusesACallThatNoRowAcceptsInsteadOfFallingBack) {
  Graph graph;
  graph.add_call("wide", "relu", {graph.add_value("x", {DType::f64, {3}}, Role::input)});
  const auto backend = open_backend("cpu");
  Store store;
  EXPECT_THAT(
      error_of<Unavailable>([&] { Executor(*backend, graph, store).run(); }),
      HasSubstr("no kernel for relu(f64[3]) in layer wide; cpu/simd: cpu does not store f64"));
}

}  // namespace
}  // namespace lockstep
