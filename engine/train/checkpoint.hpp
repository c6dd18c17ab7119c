#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/graph/declarations.hpp"
#include "engine/graph/executor.hpp"
#include "engine/train/dataset.hpp"
#include "engine/train/profile.hpp"
#include "engine/train/regression.hpp"

namespace lockstep {

/// All that it takes to evaluate a model anywhere, or to train it further.
struct Checkpoint {
  static constexpr int64_t max_sample_size = 4;
  static constexpr const char* given_by_a_program = "examples that a program gave it";

  std::string origin;  ///< Its file, for messages.
  Network network;
  std::string saved_on;  ///< The backend and its device.
  Precision precision;
  uint32_t seed = 0;
  int64_t epochs = 0;
  /// The folder or file that it was trained on, or empty for the network's own data.
  std::string data_path;
  Moments scaling;
  std::u32string alphabet;
  double accuracy = 0;  ///< On that data's test examples. In regression, R².
  /// How many independent labels that is worth. 0 in version 1, which does not say.
  double accuracy_trials = 0;
  // Version 1 has none of these four.
  int64_t examples = 0;  ///< How many it was trained on.
  Profile profile;       ///< Of those.
  Tensor class_shares;   ///< Among those.
  /// Of the test examples, for the fields in which they were unlike the training examples.
  Profile test_profile;
  // Versions 1 and 2 have neither of these.
  Preparation preparation;
  RegressionErrors errors;  ///< On the test examples, in regression.
  /// Parameters, running statistics, optimiser state and counters, each in its own type.
  std::map<std::string, Tensor> tensors;
  /// The sample batch: a few examples, by field, and what each layer made of them where they were
  /// saved.
  std::map<std::string, Tensor> sample;
  Declarations declared;  ///< By the kernels that computed the sample batch.

  Batch sample_batch() const;
  /// What a backend runs it in unless another is asked for: the nearest to what it was saved in.
  Precision precision_on(const Backend& backend) const;
  /// False for a model that has diverged.
  bool finite() const;
  /// `given`, or else the data that it was trained on. Throws InputError if that is not here.
  std::string data_or(const std::string& given) const;
};

/// The model that a training graph keeps in `store`. The sample batch takes the first of
/// `examples`.
Checkpoint capture(Backend& backend, const Network& network, const Graph& training, Store& store,
                   const Batch& examples);

/// Puts the graph's saved values into `store`, in the graph's types. Widening is exact.
/// Returns a warning if that rounds anything. Throws InputError if a value is missing, has another
/// shape, or overflows.
std::vector<std::string> restore(const Checkpoint& checkpoint, Backend& backend, const Graph& graph,
                                 Store& store);

/// Atomic: a kill or a full disk leaves the previous file whole.
void save_checkpoint(const std::filesystem::path& file, const Checkpoint& checkpoint);

/// Throws InputError, with the file and the cause, if it is truncated, altered or of another kind.
Checkpoint load_checkpoint(const std::filesystem::path& file);

/// The checkpoint that saving `network` there would replace, unless it is the run's own: the file
/// that it was `resumed_from`, whatever has been changed or renamed since. Throws InputError if
/// saving would fail, or would replace another kind of file or another network's checkpoint.
std::optional<Checkpoint> earlier_checkpoint(const std::filesystem::path& file,
                                             const Network& network,
                                             const std::filesystem::path& resumed_from);

}  // namespace lockstep
