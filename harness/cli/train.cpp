#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "engine/core/text.hpp"
#include "engine/train/trainer.hpp"
#include "harness/check/catalog.hpp"
#include "harness/cli/command.hpp"
#include "harness/probe/survey.hpp"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

/// A path is taken as it is. A bare name is one of the shipped networks.
fs::path network_file(const std::string& name) {
  if (fs::path(name).has_extension() || fs::path(name).has_parent_path()) return name;
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(shipped("cases") / "networks")) {
    if (entry.path().stem() == name) return entry.path();
    names.push_back(entry.path().stem().string());
  }
  std::ranges::sort(names);
  throw InputError(unknown_name("network", name, names));
}

struct TrainCommand {
  std::string network_name;
  std::string backend_name = "cpu";
  std::string data_folder;
  std::optional<int> epochs;
  std::optional<int> seed;

  Exit run(Console& console, Json& document) const {
    const Network network = load_network(network_file(network_name));
    const Target target = std::move(open_targets({backend_name})[0]);
    if (!target.backend) fail<Unavailable>("{} is unavailable: {}", target.name, target.reason);
    const Dataset data = load_dataset(
        network, data_folder.empty() ? std::nullopt : std::optional<fs::path>(data_folder),
        seed.value_or(0));
    Trainer trainer(*target.backend, network, data, seed.value_or(0));

    document["environment"]["backends"][target.name] = target.backend->describe();
    document.update({{"network", network.name},
                     {"backend", target.name},
                     {"data", data.source},
                     {"seed", seed.value_or(0)},
                     {"parameters", trainer.stored_values()},
                     {"epochs", Json::array()}});
    console.line("{}: {} parameters, on {} ({})", network.name, trainer.stored_values(),
                 target.name, target.backend->describe().at("device"));
    console.line("{} training and {} test examples from {}", data.train.size(), data.test.size(),
                 data.source);

    for (int64_t epoch = 1; epoch <= (epochs ? *epochs : network.epochs); ++epoch) {
      const std::string title = fmt::format("epoch {}", epoch);
      const auto start = std::chrono::steady_clock::now();
      const double loss = trainer.train_epoch(
          [&](int64_t step) { console.progress(title, step, trainer.steps_per_epoch()); });
      const double accuracy = trainer.test_accuracy();
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      console.line("{}  loss {:.4f}  accuracy {:.4f}  {:.1f} s", title, loss, accuracy,
                   time.count());
      document["epochs"].push_back(
          {{"loss", loss}, {"accuracy", accuracy}, {"seconds", time.count()}});
      if (std::isfinite(loss)) continue;
      console.verdict("FAIL", "the loss is no longer finite",
                      {"try: a lower learning rate, or `lockstep check` on this backend"});
      return Exit::mismatch;
    }
    return Exit::good;
  }
};

Action define(Options& options) {
  auto command = std::make_shared<TrainCommand>();
  options.text("NETWORK", command->network_name, "xor, mlp, lenet, or a TOML file");
  options.text("--backend", command->backend_name, "ref, cpu, opencl or cuda");
  options.text("--data", command->data_folder,
               "A folder of IDX files (default: the network's data)");
  options.number("--epochs", command->epochs, 1, "Passes over the data (default: the network's)");
  options.number("--seed", command->seed, 0, "Fixes the weights, batches and dropout (default: 0)");
  return [command](Console& console, Json& document) { return command->run(console, document); };
}

const Register<Command> train(Command{"train", "Train a named network or a TOML file",
                                      "lockstep train lenet --backend cpu --epochs 2", define});

}  // namespace
}  // namespace lockstep::cli
