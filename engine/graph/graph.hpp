#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/core/gradient.hpp"

namespace lockstep {

enum class Role : uint8_t {
  input,       ///< Belongs to one executor, and starts from its initialiser. The host may write it.
  parameter,   ///< Part of the model, and trained by the optimiser.
  statistic,   ///< Part of the model, and updated by its own layer.
  state,       ///< Kept between runs, but no part of the model: counters and optimiser moments.
  setting,     ///< Starts from its initialiser in every process, as the learning rate does.
  activation,  ///< Computed in each run.
};

/// Uniform over center ± spread.
struct Initializer {
  double center = 0;
  double spread = 0;
  int64_t zero_row = -1;  ///< A row of a matrix that starts as zeros all the same.
};

struct Value {
  std::string name;
  TensorType type;
  Role role = Role::activation;
  Initializer initializer;
  ValueId storage = 0;  ///< Itself, or the value that it is a view of.

  bool kept() const { return role != Role::input && role != Role::activation; }
};

struct Node {
  std::string layer;
  Call call;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

/// Calls in the order in which they run, and the tensors between them. There is no control flow.
class Graph {
 public:
  explicit Graph(uint32_t seed = 0, Precision precision = {})
      : seed_(seed), precision_(precision) {}

  const Precision& precision() const { return precision_; }
  const std::vector<Value>& values() const { return values_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const Value& operator[](ValueId id) const { return values_[id]; }
  std::vector<ValueId> with_role(Role role) const;
  /// Those that a checkpoint holds.
  std::vector<ValueId> saved_values() const;

  /// A name that is already taken gets a suffix.
  ValueId add_value(const std::string& name, TensorType type, Role role,
                    Initializer initializer = {});
  /// The first output is named `name`, or else after the layer. Others get their port's name too.
  std::vector<ValueId> add_call(const std::string& layer, std::string_view op,
                                const std::vector<ValueId>& inputs, Attributes attributes = {},
                                const std::string& name = "");
  /// The same memory under another shape. It costs no call.
  ValueId view(ValueId id, Shape shape);
  void rename(ValueId id, const std::string& name);

  /// What a value starts as. Always exact in f32, so that every backend starts alike.
  Tensor initial(ValueId id) const;
  /// The same, as it is stored.
  std::vector<std::byte> initial_bytes(ValueId id) const;

 private:
  std::string claim(const std::string& name);

  uint32_t seed_;
  Precision precision_;
  std::vector<Value> values_;
  std::vector<Node> nodes_;
  std::set<std::string> names_;
};

/// Adds the calls that carry `dy`, the gradient of `output`, back to each of `sources`.
/// A source that `output` does not depend on gets no gradient.
std::vector<std::optional<ValueId>> differentiate(Graph& graph, ValueId output, ValueId dy,
                                                  const std::vector<ValueId>& sources);

}  // namespace lockstep
