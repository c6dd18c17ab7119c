#include "harness/check/network_run.hpp"

#include "engine/core/hash.hpp"
#include "engine/core/random.hpp"

namespace lockstep {
namespace {

struct Batch {
  Tensor examples;
  Tensor labels;
};

Batch batch_of(const NetworkCase& test, int64_t pass) {
  Random random(test.seed, stream_named("check.batch"), pass);
  const int64_t count = test.batch * element_count(test.network->input);
  Batch batch{Tensor({DType::f32, {count}}), Tensor({DType::i32, {test.batch}})};
  // Uniform and not normal, since no maths library may touch what a golden's hash covers.
  for (double& value : batch.examples.values) value = float(random.uniform(-2, 2));
  for (double& label : batch.labels.values) label = double(random.below(test.network->classes));
  return batch;
}

Model model_of(const NetworkCase& test, Mode mode, DType real) {
  return build_model(*test.network, {mode, test.batch, real, test.seed});
}

}  // namespace

NetworkRun::NetworkRun(Backend& backend, const NetworkCase& test, std::string_view preferred_path,
                       Store store)
    : backend_(backend),
      test_(test),
      training_(model_of(test, Mode::training, backend.real_type())),
      inference_(model_of(test, Mode::inference, backend.real_type())),
      store_(std::move(store)),
      step_(backend, training_.graph, store_, preferred_path),
      predict_(backend, inference_.graph, store_, preferred_path) {}

std::string NetworkRun::name(int64_t pass) const {
  return trains(pass) ? fmt::format("step{}", pass + 1) : "inference";
}

void NetworkRun::run(int64_t pass, const Executor::Observer& observer) {
  const Batch batch = batch_of(test_, pass);
  Executor& planned = executor(pass);
  planned.write((trains(pass) ? training_ : inference_).input, batch.examples.values);
  if (trains(pass)) planned.write(training_.labels, batch.labels.values);
  if (observer) {
    planned.run(observer);
  } else {
    planned.run();
  }
}

Snapshot NetworkRun::snapshot(int64_t pass) { return {name(pass), executor(pass).read_results()}; }

Checkpoint NetworkRun::checkpoint() {
  return capture(backend_, *test_.network, training_.graph, store_,
                 batch_of(test_, test_.steps).examples.values);
}

std::vector<Snapshot> NetworkRun::run_all() {
  std::vector<Snapshot> snapshots;
  for (int64_t pass = 0; pass < passes(); ++pass) {
    run(pass);
    snapshots.push_back(snapshot(pass));
  }
  return snapshots;
}

std::string recipe_of(const NetworkCase& test) {
  Hash calls;
  Hash initial_values;
  Hash batches;
  for (const Mode mode : {Mode::training, Mode::inference}) {
    const Graph graph = model_of(test, mode, DType::f32).graph;
    for (const Node& node : graph.nodes()) {
      calls.add(to_string(node.call));
      for (const ValueId id : node.inputs) calls.add(graph[id].name);
      for (const ValueId id : node.outputs) calls.add(graph[id].name);
    }
    for (ValueId id = 0; mode == Mode::training && id < std::ssize(graph.values()); ++id) {
      if (graph[id].kept()) initial_values.add(graph.initial(id).encode());
    }
  }
  for (int64_t pass = 0; pass <= test.steps; ++pass) {
    const Batch batch = batch_of(test, pass);
    batches.add(batch.examples.encode()).add(batch.labels.encode());
  }
  return fmt::format("seed {}; steps {}; calls {:016x}; initial values {:016x}; batches {:016x}",
                     test.seed, test.steps, calls.value(), initial_values.value(), batches.value());
}

}  // namespace lockstep
