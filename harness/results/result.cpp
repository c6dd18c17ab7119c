#include "harness/results/result.hpp"

#include <algorithm>

namespace lockstep {

void Judgement::fail(std::string detail) {
  status = Status::fail;
  if (std::ranges::count(details, detail) == 0) details.push_back(std::move(detail));
}

void Judgement::add(const std::string& tensor_name, const Comparison& comparison) {
  used = std::max(used, comparison.used);
  if (comparison.passed() || mismatch) return;
  tensor = tensor_name;
  mismatch = comparison;
  for (std::string& line : comparison.explain(tensor_name)) fail(std::move(line));
}

void FirstDivergence::add(std::string_view pass, const NamedTensor& named, Judgement judgement) {
  if (result_.failed()) {
    later_ += judgement.failed();
  } else if (judgement.failed()) {
    result_ = std::move(judgement);
    result_.tensor = named.name;
    result_.details.insert(
        result_.details.begin(),
        fmt::format("first divergence: {} in {} (last good: {})", named.name, pass, last_good_));
  } else {
    result_.used = std::max(result_.used, judgement.used);
    if (is_real(named.tensor.dtype)) last_good_ = named.name;
  }
}

Judgement FirstDivergence::result() const {
  Judgement all = result_;
  if (later_ > 0) all.details.push_back(fmt::format("{} later tensors inherit the error", later_));
  return all;
}

}  // namespace lockstep
