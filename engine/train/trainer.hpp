#pragma once

#include <functional>
#include <vector>

#include "engine/train/checkpoint.hpp"
#include "engine/train/predictor.hpp"

namespace lockstep {

/// Trains one network on one backend. The seed fixes the weights, the batches and the dropout.
/// The backend, the network and the data must outlive the trainer.
class Trainer {
 public:
  Trainer(Backend& backend, const Network& network, Dataset& data, uint32_t seed,
          Precision precision);
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  const Backend& backend() const { return backend_; }
  const Network& network() const { return network_; }
  const Dataset& data() const { return data_; }
  uint32_t seed() const { return seed_; }
  int64_t stored_values() const { return training_.stored_values(); }
  /// Whole batches only. The examples left over differ from epoch to epoch.
  int64_t steps_per_epoch() const { return data_.train.size() / batch_; }

  /// One pass over the training examples. Returns the mean loss of its steps.
  double train_epoch(const std::function<void(int64_t steps_done)>& on_step = {});
  /// Its parts: it begins, and then for each step fetches, sends, and runs the executor.
  void begin_epoch();
  void fetch_batch(int64_t step);
  void send_batch() { write_batch(step_, training_, examples_); }
  Executor& executor() { return step_; }

  int64_t epochs_done() const { return epochs_; }
  /// Of the last epoch, because their f16 gradients overflowed.
  int64_t skipped_steps() const { return skipped_steps_; }
  TestResult test() { return predictor_.test(data_); }
  Precision precision() const { return training_.graph.precision(); }

  Predictor& predictor() { return predictor_; }
  /// What a model of characters writes.
  std::string sample(int64_t length);

  Checkpoint checkpoint();
  /// Writes one of its checkpoints, with what `eval` needs to judge other data. `test` is that
  /// model's result, and `data_path` says where the data is.
  void save(const std::filesystem::path& file, Checkpoint checkpoint, const TestResult& test,
            std::string data_path);
  /// Goes on as if the run had never stopped, given its data. The data adopts its scaling.
  /// Returns any warnings. Throws InputError, and changes nothing, unless the checkpoint holds
  /// exactly this network's tensors and was trained on data like this.
  std::vector<std::string> resume(const Checkpoint& checkpoint);

 private:
  /// The examples of each step in turn.
  std::vector<int64_t> epoch_order() const;

  Backend& backend_;
  const Network& network_;
  Dataset& data_;
  uint32_t seed_;
  int64_t epochs_ = 0;
  int64_t skipped_steps_ = 0;
  int64_t batch_;
  Model training_;
  ValueId loss_total_;
  Store store_;
  Executor step_;
  Predictor predictor_;
  Batch examples_;
  std::vector<int64_t> order_;
  // Made at the first save.
  Profile profile_;
  Profile test_profile_;
};

}  // namespace lockstep
