#include <algorithm>

#include "engine/backends/backends.hpp"
#include "engine/base/text.hpp"
#include "engine/train/trainer.hpp"
#include "lockstep/lockstep.hpp"

namespace lockstep {
namespace {

Split split_from(const Network& network, const Examples& examples) {
  const std::vector<std::string> names = names_of(network.fields);
  for (const auto& entry : examples) {
    require(std::ranges::count(names, entry.first) > 0, "{}",
            unknown_name("field", entry.first, names));
  }
  std::vector<std::vector<float>> fields;
  for (const std::string& name : names) {
    require(examples.contains(name), "the examples lack '{}'", name);
    fields.push_back(examples.at(name));
  }
  return split_of(network, std::move(fields));
}

uint32_t seed_of(const LearnerOptions& options) {
  require(options.seed >= 0, "the seed is {}, but must not be negative", options.seed);
  return options.seed;
}

TestResult finite_test(Trainer& trainer) {
  TestResult result = trainer.test();
  if (result.first_not_finite.empty()) return result;
  fail<BackendError>("'{}' is not finite on the test examples", result.first_not_finite);
}

}  // namespace

struct Learner::State {
  Network network;
  std::unique_ptr<Backend> backend;
  Dataset data;
  Trainer trainer;
  std::filesystem::path resumed_from;

  State(const Blueprint& blueprint, const Examples& train, const Examples& test,
        const LearnerOptions& options)
      : network(parse_network("network", blueprint.toml(), "the blueprint")),
        backend(open_backend(options.backend)),
        data{.source = "the training examples",
             .train = split_from(network, train),
             .test = split_from(network, test),
             .scaling = moments_of(data.train)},
        trainer(*backend, network, data, seed_of(options), parse_precision(options.dtype)) {}
};

Learner::Learner(const Blueprint& network, const Examples& train, const Examples& test,
                 const LearnerOptions& options)
    : state_(std::make_unique<State>(network, train, test, options)) {}
Learner::Learner(Learner&&) noexcept = default;
Learner& Learner::operator=(Learner&&) noexcept = default;
Learner::~Learner() = default;

double Learner::train_epoch() { return state_->trainer.train_epoch(); }

double Learner::accuracy() { return finite_test(state_->trainer).accuracy; }

std::vector<float> Learner::predict(const Examples& examples) {
  const Network& network = state_->network;
  Examples labelled = examples;
  const int64_t labels = element_count(network.fields[labels_field].shape);
  const int64_t size =
      std::ssize(labelled["input"]) / element_count(network.fields[input_field].shape);
  labelled["labels"].assign(size * labels, 0);
  const Split split = split_from(network, labelled);

  const std::vector<int64_t> order = in_order(size);
  Batch batch = network.make_batch(network.batch);
  std::vector<float> result;
  for (int64_t first = 0; first < size; first += network.batch) {
    const int64_t rows = std::min(network.batch, size - first);
    state_->data.copy_examples(split, std::span(order).subspan(first, rows), batch);
    const Tensor scores = state_->trainer.predictor().scores(batch);
    result.insert(result.end(), scores.values.begin(),
                  scores.values.begin() + rows * labels * scores.shape[1]);
  }
  return result;
}

void Learner::save(const std::string& file) {
  earlier_checkpoint(file, state_->network, state_->resumed_from);
  Checkpoint checkpoint = state_->trainer.checkpoint();
  require(checkpoint.finite(), "{}: not saved, since the model is no longer finite", file);
  state_->trainer.save(file, std::move(checkpoint), finite_test(state_->trainer),
                       Checkpoint::given_by_a_program);
}

std::vector<std::string> Learner::resume(const std::string& file) {
  std::vector<std::string> warnings = state_->trainer.resume(load_checkpoint(file));
  state_->resumed_from = std::filesystem::absolute(file);
  return warnings;
}

}  // namespace lockstep
