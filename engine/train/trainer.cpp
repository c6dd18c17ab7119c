#include "engine/train/trainer.hpp"

#include <algorithm>

#include "engine/base/hash.hpp"
#include "engine/core/random.hpp"
#include "engine/train/movement.hpp"

namespace lockstep {
namespace {

/// Adds up the loss on the device, since reading it back would make every step wait.
ValueId add_loss_total(Model& model) {
  Graph& graph = model.graph;
  const ValueId total =
      graph.add_value("loss.total", {graph[model.loss].type.dtype, {1, 1}}, Role::setting);
  const ValueId row = graph.add_value("loss.row", {DType::i32, {1}}, Role::setting);
  graph.add_call("loss", "scatter_add", {total, row, graph.view(model.loss, {1, 1})});
  return total;
}

}  // namespace

Trainer::Trainer(Backend& backend, const Network& network, Dataset& data, uint32_t seed,
                 Precision precision)
    : backend_(backend),
      network_(network),
      data_(data),
      seed_(seed),
      batch_(std::min(network.batch, data.train.size())),
      training_(build_model(network, {Mode::training, batch_, precision, seed})),
      loss_total_(add_loss_total(training_)),
      step_(backend, training_.graph, store_),
      predictor_(backend, network, network.batch, precision, store_),
      examples_(network.make_batch(batch_)) {}

std::vector<int64_t> Trainer::epoch_order() const {
  std::vector<int64_t> order = in_order(data_.train.size());
  if (!training_.carried.empty()) {
    // Each row of the batch goes through consecutive examples, so that its state means something.
    for (int64_t& i : order) i = i % batch_ * steps_per_epoch() + i / batch_;
    return order;
  }
  Random random(seed_, stream_named("shuffle"), epochs_);
  for (int64_t i = data_.train.size() - 1; i > 0; --i) {
    std::swap(order[i], order[random.below(i + 1)]);
  }
  return order;
}

void Trainer::begin_epoch() {
  order_ = epoch_order();
  ++epochs_;
  forget(step_, training_);
}

void Trainer::fetch_batch(int64_t step) {
  data_.copy_examples(data_.train, std::span(order_).subspan(step * batch_, batch_), examples_);
}

double Trainer::train_epoch(const std::function<void(int64_t)>& on_step) {
  begin_epoch();
  const auto updates = [&] { return int64_t(step_.read(training_.step)[0]); };
  const int64_t updates_before = updates();
  const double zero = 0;
  step_.write(loss_total_, {&zero, 1});
  for (int64_t step = 0; step < steps_per_epoch(); ++step) {
    fetch_batch(step);
    send_batch();
    step_.run();
    if (on_step) on_step(step + 1);
  }
  skipped_steps_ = steps_per_epoch() - (updates() - updates_before);
  return step_.read(loss_total_)[0] / double(steps_per_epoch());
}

std::string Trainer::sample(int64_t length) {
  return sample_text(backend_, network_, precision(), store_, data_, length, seed_);
}

Checkpoint Trainer::checkpoint() {
  data_.copy_examples(data_.train, in_order(batch_), examples_);
  Checkpoint result = capture(backend_, network_, training_.graph, store_, examples_);
  result.seed = seed_;
  result.epochs = epochs_;
  result.scaling = data_.scaling;
  result.preparation = data_.preparation;
  result.alphabet = data_.alphabet;
  return result;
}

void Trainer::save(const std::filesystem::path& file, Checkpoint checkpoint, const TestResult& test,
                   std::string data_path) {
  if (profile_.empty()) {
    profile_ = profile_of(network_, data_.train);
    // The sample batch has just the fields that inference reads.
    std::erase_if(profile_,
                  [&](const auto& field) { return !checkpoint.sample.contains(field.first); });
    // Only where it is needed, since any inputs are like a profile of a few examples.
    for (const Movement& moved : movements(profile_, network_, data_.test)) {
      test_profile_.try_emplace(moved.field);
    }
    if (!test_profile_.empty()) {
      const Profile whole = profile_of(network_, data_.test);
      for (auto& [name, field] : test_profile_) field = whole.at(name);
    }
  }
  checkpoint.examples = data_.train.size();
  checkpoint.profile = profile_;
  checkpoint.test_profile = test_profile_;
  if (!is_regression(network_)) {
    checkpoint.class_shares =
        token_shares(network_, data_.train, labels_field, profiled_examples(data_.train), false);
  }
  checkpoint.errors = test.errors;
  checkpoint.accuracy = test.accuracy;
  checkpoint.accuracy_trials = test.trials;
  checkpoint.data_path = std::move(data_path);
  save_checkpoint(file, checkpoint);
}

std::vector<std::string> Trainer::resume(const Checkpoint& checkpoint) {
  for (const auto& entry : checkpoint.tensors) {
    require(store_.contains(entry.first) || is_loss_scaling(entry.first),
            "{}: the checkpoint was saved from {} and holds '{}', which {} has no place for",
            checkpoint.origin, checkpoint.network.name, entry.first, network_.name);
  }
  require(checkpoint.preparation.fits(network_),
          "{}: the model was trained on other features or labels than {} takes", checkpoint.origin,
          network_.name);
  require(!is_far_from(checkpoint.scaling, data_.scaling, data_.train.size()),
          "{}: the model was trained on data with {}, but {} has {}", checkpoint.origin,
          to_string(checkpoint.scaling), data_.source, to_string(data_.scaling));
  std::vector<std::string> warnings = restore(checkpoint, backend_, training_.graph, store_);
  if (std::exchange(data_.scaling, checkpoint.scaling) != checkpoint.scaling) {
    warnings.push_back(
        fmt::format("{} is not the data that {} was trained on", data_.source, checkpoint.origin));
  }
  data_.preparation.features = checkpoint.preparation.features;
  data_.preparation.targets = checkpoint.preparation.targets;
  for (const Movement& moved : movements(checkpoint.profile, network_, data_.train)) {
    warnings.push_back(fmt::format("{}: {}", data_.source, moved.text));
  }
  if (checkpoint.network.text != network_.text) {
    warnings.push_back(fmt::format("{} has changed since {} was saved, and is used as it is now",
                                   network_.name, checkpoint.origin));
  }
  epochs_ = checkpoint.epochs;
  seed_ = checkpoint.seed;
  return warnings;
}

}  // namespace lockstep
