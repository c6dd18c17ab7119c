#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "engine/core/tensor.hpp"

namespace lockstep {

using Attribute = std::variant<int64_t, double, bool, Shape>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

std::string to_string(const Attribute& attribute);

/// One use of an op. It holds no pointers, so it can be printed, stored and run again alone.
struct Call {
  std::string op;
  Attributes attributes;  ///< Complete: defaults are filled in.
  std::vector<TensorType> inputs;
  std::vector<TensorType> outputs;

  int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  bool flag(std::string_view name) const;
  const Shape& list(std::string_view name) const;

  const Shape& shape(size_t input) const { return inputs[input].shape; }
  bool operator==(const Call&) const = default;
};

/// Validates a use of `op` and works out its outputs. Throws InputError naming what is wrong.
Call make_call(std::string_view op, std::vector<TensorType> inputs, Attributes attributes = {});

/// The same call with every real tensor stored as `real`.
Call with_real_type(Call call, DType real);

/// "softmax(f32[2,5]) axis=1"
std::string to_string(const Call& call);
Call parse_call(std::string_view text);

}  // namespace lockstep
