#include "harness/check/coverage.hpp"

#include <algorithm>
#include <set>

namespace lockstep {
namespace {

Result gap(const std::string& op, const std::string& backend, const std::string& kernel,
           std::string detail) {
  Result result{.case_id = "coverage", .op = op, .backend = backend, .kernel = kernel};
  result.judgement.fail(std::move(detail));
  return result;
}

}  // namespace

std::vector<Result> coverage_gaps(const Catalog& catalog, const Selection& selection,
                                  const std::vector<Target>& targets, const CheckReport& report) {
  std::set<std::string> busy_backends;
  std::set<std::pair<std::string, std::string>> busy_rows;
  for (const Result& result : report.results) {
    if (result.judgement.status != Status::pass && !result.judgement.failed()) continue;
    busy_backends.insert(result.backend);
    busy_rows.emplace(result.op, result.kernel);
  }
  std::vector<Result> gaps;
  for (const Target& target : targets) {
    if (std::ranges::count(selection.required, target.name) == 0) continue;
    if (!target.backend) {
      gaps.push_back(gap("", target.name, "", "it is required, but unavailable: " + target.reason));
    } else if (!busy_backends.contains(target.name) && report.cases > 0 && report.errors.empty()) {
      gaps.push_back(
          gap("", target.name, "", "it is required, but ran none of the selected cases"));
    }
  }
  if (!catalog.complete || !selection.filters.empty() || !selection.kernel.empty() ||
      !report.errors.empty()) {
    return gaps;
  }

  std::set<std::string> ops_with_cases;
  for (const CaseFile& file : catalog.files) {
    for (const OpCase& test : file.ops) {
      if (test.pinned && test.suite <= selection.suite) ops_with_cases.insert(test.call.op);
    }
  }
  for (const std::string& op : op_names()) {
    if (!selection.ops.empty() && std::ranges::count(selection.ops, op) == 0) continue;
    if (!ops_with_cases.contains(op)) {
      gaps.push_back(gap(op, "", "", fmt::format("the op {} has no case with a golden", op)));
      continue;
    }
    for (const Target& target : targets) {
      if (!target.backend) continue;
      for (const Kernel& kernel : target.backend->kernels()) {
        if (kernel.op != op || busy_rows.contains({op, kernel.path})) continue;
        gaps.push_back(gap(op, target.name, kernel.path,
                           fmt::format("this row of {} ran no case: it declined them all", op)));
      }
    }
  }
  return gaps;
}

}  // namespace lockstep
