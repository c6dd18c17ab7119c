// Lockstep's public C++ interface: describe a network, train it on any backend, and save it.
// Every function throws std::runtime_error, with the cause, on bad input or an absent backend.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// One setting of a layer or an optimiser, as docs/networks.md lists them.
class Option {
 public:
  Option(std::string_view key, int value);
  Option(std::string_view key, double value);
  Option(std::string_view key, bool value);
  Option(std::string_view key, const char* value);
  Option(std::string_view key, std::initializer_list<int> values);

  /// As a line of a network file.
  const std::string& line() const { return line_; }

 private:
  std::string line_;
};

/// A network's description. It is checked when a Learner is made from it.
class Blueprint {
 public:
  /// `input` is the shape of one example.
  Blueprint(const std::vector<int64_t>& input, int classes, int batch);
  static Blueprint from_toml(std::string text);

  Blueprint& layer(const char* type, const std::vector<Option>& options = {});
  Blueprint& optimizer(const char* type, double learning_rate,
                       const std::vector<Option>& options = {});

  /// As a network file, which `lockstep train` and `lockstep check` take.
  const std::string& toml() const { return text_; }

 private:
  Blueprint() = default;

  std::string text_;
};

/// Each field's values, one example after another: "input", "labels", and any others.
using Examples = std::map<std::string, std::vector<float>>;

struct LearnerOptions {
  std::string backend = "cpu";
  std::string dtype = "f32";
  int seed = 0;
};

/// One network in training on one backend.
class Learner {
 public:
  /// Real inputs are standardised by the training examples' mean and deviation.
  Learner(const Blueprint& network, const Examples& train, const Examples& test,
          const LearnerOptions& options = {});
  Learner(Learner&&) noexcept;
  Learner& operator=(Learner&&) noexcept;
  ~Learner();

  /// Returns the mean loss.
  double train_epoch();
  /// The share of the test examples' labels that it gets right. Throws if a score is not finite.
  double accuracy();
  /// The scores of each class, for each label of each example. The labels may be left out.
  std::vector<float> predict(const Examples& examples);

  /// Writes a checkpoint, which `lockstep eval` also reads. It replaces no other kind of file,
  /// and no checkpoint of a network with other layers unless this one was resumed from it.
  void save(const std::string& file);
  /// Goes on from a checkpoint of this network. Returns any warnings.
  std::vector<std::string> resume(const std::string& file);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
