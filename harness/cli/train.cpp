#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "engine/core/text.hpp"
#include "engine/io/file.hpp"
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
  std::string save_file;
  std::string resume_file;

  /// The checkpoint to go on from, if it suits the other options.
  Checkpoint resumed(const Network& network, int64_t last_epoch, Console& console) const {
    Checkpoint checkpoint = load_checkpoint(resume_file);
    require(!seed || uint32_t(*seed) == checkpoint.seed, "{}: it was trained with --seed {}",
            resume_file, checkpoint.seed);
    require(checkpoint.epochs < last_epoch,
            "{}: it has had {} epochs, and --epochs counts those too: give a larger number",
            resume_file, checkpoint.epochs);
    if (checkpoint.network.text != network.text) {
      console.warning(fmt::format("{} has changed since {} was saved, and is used as it is now",
                                  network_name, resume_file));
    }
    return checkpoint;
  }

  Exit run(Console& console, Json& document) const {
    const Network network = load_network(network_file(network_name));
    const int64_t last_epoch = epochs ? *epochs : network.epochs;
    if (!save_file.empty()) require_writable(save_file);
    std::optional<Checkpoint> start;
    if (!resume_file.empty()) start = resumed(network, last_epoch, console);
    const uint32_t run_seed = start ? start->seed : seed.value_or(0);
    const std::unique_ptr<Backend> backend = require_backend(backend_name);
    Dataset data = load_dataset(network, data_folder, run_seed);
    if (start) data.scaling = start->scaling;
    Trainer trainer(*backend, network, data, run_seed);
    if (start) {
      for (const std::string& warning : trainer.resume(*start)) console.warning(warning);
    }

    document["environment"]["backends"][backend_name] = backend->describe();
    document.update({{"network", network.name},
                     {"backend", backend_name},
                     {"data", data.source},
                     {"seed", run_seed},
                     {"parameters", trainer.stored_values()},
                     {"epochs", Json::array()}});
    console.line("{}: {} parameters, on {} ({})", network.name, trainer.stored_values(),
                 backend_name, backend->describe().at("device"));
    console.line("{} training and {} test examples from {}", data.train.size(), data.test.size(),
                 data.source);
    return train(trainer, last_epoch, console, document);
  }

  Exit train(Trainer& trainer, int64_t last_epoch, Console& console, Json& document) const {
    for (int64_t epoch = trainer.epochs_done() + 1; epoch <= last_epoch; ++epoch) {
      const std::string title = fmt::format("epoch {}", epoch);
      const auto start = std::chrono::steady_clock::now();
      const double loss = trainer.train_epoch(
          [&](int64_t step) { console.progress(title, step, trainer.steps_per_epoch()); });
      const double accuracy = trainer.test_accuracy();
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      console.line("{}  loss {:.4f}  accuracy {:.4f}  {:.1f} s", title, loss, accuracy,
                   time.count());
      document["epochs"].push_back(
          {{"epoch", epoch}, {"loss", loss}, {"accuracy", accuracy}, {"seconds", time.count()}});
      if (!std::isfinite(loss)) {
        console.verdict("FAIL", "the loss is no longer finite",
                        {"try: a lower learning rate, or `lockstep check` on this backend"});
        return Exit::mismatch;
      }
      if (!save_file.empty()) save_checkpoint(save_file, trainer.checkpoint());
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
  options.text("--save", command->save_file, "Write a checkpoint here after each epoch");
  options.text("--resume", command->resume_file,
               "Go on from this checkpoint, up to --epochs in all");
  return [command](Console& console, Json& document) { return command->run(console, document); };
}

const Register<Command> train(Command{"train", "Train a named network or a TOML file",
                                      "lockstep train lenet --backend cpu --epochs 2", define});

}  // namespace
}  // namespace lockstep::cli
