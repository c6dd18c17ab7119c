#include "harness/check/result.hpp"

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

}  // namespace lockstep
