#pragma once

#include <optional>
#include <string>
#include <vector>

#include "harness/compare/compare.hpp"

namespace lockstep {

enum class Status : uint8_t { pass, fail, declined, unavailable };

/// What checking found, apart from where.
struct Judgement {
  Status status = Status::pass;
  double used = 0;  ///< The largest share of an allowance.
  std::vector<std::string> details;
  /// The first tensor that failed, and how.
  std::string tensor;
  std::optional<Comparison> mismatch;

  bool failed() const { return status == Status::fail; }
  void fail(std::string detail);
  void add(const std::string& tensor_name, const Comparison& comparison);
};

struct Result {
  std::string case_id;
  std::string op;
  std::string backend;
  std::string kernel;
  std::string layer;  ///< In a network.
  Judgement judgement;
};

}  // namespace lockstep
