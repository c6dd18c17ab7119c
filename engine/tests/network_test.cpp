#include "engine/graph/network.hpp"

#include "engine/backends/backends.hpp"
#include "engine/graph/executor.hpp"
#include "engine/tests/support.hpp"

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
      {"features = 3", "features = 4", ":53:", "it gets 4 scores, but 'classes' is 3"},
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

// Covers what the ops' own checks cannot: branches, views and the sum of two losses.
TEST(Network, GradientsMatchFiniteDifferences) {
  const Scratch scratch;
  const Model model = build_model(load_network(scratch.write("net.toml", small_network)),
                                  {.batch = 4, .real = DType::f64});
  const Graph& graph = model.graph;
  const auto backend = open_backend("ref");
  std::vector<double> input(graph[model.input].type.count());
  for (size_t i = 0; i < input.size(); ++i) input[i] = std::sin(double(i * i));
  const auto step = [&](ValueId parameter, int64_t index, double shift, ValueId wanted) {
    Store store;
    Executor executor(*backend, graph, store);
    Tensor start = graph.initial(parameter);
    start[index] += shift;
    executor.write(parameter, start.values);
    executor.write(model.input, input);
    executor.write(model.labels, std::vector<double>{0, 2, 2, 1});
    executor.run();
    return executor.read(wanted);
  };
  ASSERT_EQ(graph.with_role(Role::parameter).size(), 8);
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
