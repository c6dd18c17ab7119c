#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "engine/io/hdf5.hpp"
#include "engine/train/predictor.hpp"
#include "harness/check/sample_replay.hpp"
#include "harness/cli/check_output.hpp"
#include "harness/cli/command.hpp"
#include "harness/run/targets.hpp"

namespace lockstep::cli {
namespace {

/// Every layer's output for the first batch of test examples, in the layers' order.
void dump(const std::string& file, Backend& backend, const Network& network, LoadedModel& model,
          const Dataset& data) {
  const int64_t batch = std::min(network.batch, data.test.size());
  Batch examples = network.make_batch(batch);
  data.copy_examples(data.test, in_order(batch), examples);
  Group root;
  for (NamedTensor& output :
       Predictor(backend, network, batch, model.precision, model.store).layer_outputs(examples)) {
    root.order.push_back(output.name);
    root.tensors[output.name] = std::move(output.tensor);
  }
  write_hdf5(file, root);
}

struct EvalCommand {
  std::string checkpoint_file;
  std::string backend_name = "cpu";
  std::string data_path;
  std::string dump_file;
  std::string dtype;
  std::optional<int> sample;

  /// Measures the accuracy, and blames the inputs if the model is right and they are far off.
  void evaluate(const Checkpoint& checkpoint, Backend& backend, LoadedModel& model,
                Console& console, Json& document) const {
    const Network& network = checkpoint.network;
    Dataset data = load_dataset(
        network, {checkpoint.data_or(data_path), checkpoint.seed, true, checkpoint.alphabet});
    data.scaling = checkpoint.scaling;
    const auto [accuracy, first_not_finite] =
        Predictor(backend, network, network.batch, model.precision, model.store).test(data);
    if (!dump_file.empty()) dump(dump_file, backend, network, model, data);
    document.update({{"data", data.source}, {"accuracy", accuracy}});

    const bool model_right = document["first"].is_null();
    // The end of a text may be unlike the rest, so a text is judged by what would be trained on.
    const Split& judged = network.data == "text" ? data.train : data.test;
    const Moments found = moments_of(judged);
    if (model_right && is_far_from(checkpoint.scaling, found, judged.size())) {
      document.update({{"first", "input"}, {"cause", "inputs-differ"}});
      console.verdict(
          "FAIL", "the model is right, but the inputs are unlike those it was trained on",
          {fmt::format("inputs-differ: {}, against {} in training", to_string(found),
                       to_string(checkpoint.scaling)),
           "try: compare the data set and its scaling, the likely cause of a low accuracy"});
    } else if (model_right && !first_not_finite.empty()) {
      document.update({{"first", first_not_finite}, {"cause", "non-finite"}});
      console.verdict(
          "FAIL",
          fmt::format("the probe agrees, but {} is not finite on other examples", first_not_finite),
          {advice_on_overflow(model.precision)});
    } else if (model_right) {
      console.verdict("PASS", fmt::format("{} gives in {} on {} what it gave in {} on {}",
                                          network.name, model.precision.name(), backend_name,
                                          checkpoint.precision.name(), checkpoint.saved_on));
    }
    console.line("accuracy {:.4f} on {} examples from {} ({:.4f} when it was saved)", accuracy,
                 data.test.size(), data.source, checkpoint.accuracy);
    if (!sample) return;
    const std::string text =
        sample_text(backend, network, model.precision, model.store, data, *sample, checkpoint.seed);
    document["sample"] = text;
    console.line("\n{}", text);
  }

  Exit run(Console& console, Json& document) const {
    require(dump_file.empty() || !is_checkpoint(dump_file),
            "{}: --dump would overwrite a checkpoint", dump_file);
    const Checkpoint checkpoint = load_checkpoint(checkpoint_file);
    const std::unique_ptr<Backend> backend = require_backend(backend_name);
    const Precision precision =
        require_precision(*backend, dtype, checkpoint.precision_on(*backend));
    require(!sample || checkpoint.network.data == "text", "--sample: {} does not learn text",
            checkpoint.network.name);
    document["environment"]["backends"][backend_name] = backend->describe();
    document.update({{"network", checkpoint.network.name},
                     {"backend", backend_name},
                     {"dtype", precision.name()},
                     {"saved_on", checkpoint.saved_on},
                     {"saved_dtype", checkpoint.precision.name()},
                     {"saved_accuracy", checkpoint.accuracy},
                     {"accuracy", nullptr},
                     {"first", nullptr},
                     {"cause", nullptr}});
    LoadedModel model = load_model(checkpoint, *backend, precision);
    for (const std::string& warning : model.warnings) console.warning(warning);

    const Judgement probe = SampleReplay(checkpoint, precision).judge(*backend, model);
    if (probe.failed()) {
      // Short of a mismatch, a probe fails only for values that are not finite.
      const Cause cause = probe.mismatch ? probe.mismatch->diagnosis.cause : Cause::non_finite;
      document.update({{"first", probe.tensor}, {"cause", to_string(cause)}});
      const std::vector<std::string> details = probe.details;
      console.verdict("FAIL", details[0], {details.begin() + 1, details.end()});
    }
    try {
      evaluate(checkpoint, *backend, model, console, document);
    } catch (const InputError& error) {
      // The probe needs no data, so its finding stands.
      if (!probe.failed()) fail("the probe agrees, but: {}", error.what());
      console.error(error.what());
    }
    return document["first"].is_null() ? Exit::good : Exit::mismatch;
  }
};

Action define_eval(Options& options) {
  auto command = std::make_shared<EvalCommand>();
  options.file("CHECKPOINT", command->checkpoint_file, "A file that `train --save` wrote");
  options.text("--backend", command->backend_name, "ref, cpu, opencl or cuda");
  options.file("--data", command->data_path,
               "A folder of IDX files, or a text file (default: what it was trained on)");
  options.text("--dtype", command->dtype,
               "f32, f16, bf16, or on cuda tf32 (default: what it was saved in)");
  options.number("--sample", command->sample, 1,
                 "Then print this many characters that a model of text writes");
  options.output("--dump", command->dump_file,
                 "Write every layer's output for the first batch, as HDF5");
  return action_of(command);
}

const Register<Command> eval_command(Command{"eval", "Evaluate a saved model on any backend",
                                             "lockstep eval lenet.h5 --backend opencl",
                                             define_eval});

}  // namespace
}  // namespace lockstep::cli
