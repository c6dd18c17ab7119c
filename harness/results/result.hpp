#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/compare/compare.hpp"

namespace lockstep {

enum class Status : uint8_t { pass, fail, declined, unavailable, known };

/// What checking found, apart from where.
struct Judgement {
  Status status = Status::pass;
  double used = 0;  ///< The largest share of a tolerance.
  std::vector<std::string> details;
  /// The first tensor that failed, and how.
  std::string tensor;
  std::optional<Comparison> mismatch;

  bool failed() const { return status == Status::fail; }
  void fail(std::string detail);
  void add(const std::string& tensor_name, const Comparison& comparison);
};

/// What `judge` returns, or a failure if the backend throws or has no kernel for a call.
template <class Judge>
Judgement guarded(Judge judge) {
  try {
    return judge();
  } catch (const BackendError& error) {
    return {.status = Status::fail, .details = {error.what()}};
  } catch (const Unavailable& error) {
    return {.status = Status::fail, .details = {error.what()}};
  }
}

/// Takes the judgements of a run's tensors in turn. Names the first that fails, and counts those
/// after it.
class FirstDivergence {
 public:
  void add(std::string_view pass, const NamedTensor& named, Judgement judgement);
  Judgement result() const;

 private:
  Judgement result_;
  std::string last_good_ = "the input";
  int64_t later_ = 0;
};

struct SavedCall;

struct Result {
  std::string case_id;
  std::string op;
  std::string backend;
  std::string kernel;
  std::string layer;  ///< In a network.
  Judgement judgement;
  std::string saved_on;  ///< For a checkpoint, the backend that wrote it.
  /// "crashed" or "hung", if that is how it failed. Reports give it as the status.
  std::string crash_or_hang;
  /// A call that fails alone, if it is not that of a case.
  std::shared_ptr<const SavedCall> call;
};

}  // namespace lockstep
