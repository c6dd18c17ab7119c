#include "harness/check/coverage.hpp"

#include <algorithm>
#include <set>

#include "engine/backends/backends.hpp"
#include "engine/plugin/plugin.hpp"
#include "harness/cases/network_run.hpp"

namespace lockstep {
namespace {

Result gap(const std::string& op, const std::string& backend, const std::string& kernel,
           std::string detail) {
  Result result{.case_id = "coverage", .op = op, .backend = backend, .kernel = kernel};
  result.judgement.fail(std::move(detail));
  return result;
}

bool ran(const Result& result) {
  return result.judgement.status == Status::pass || result.judgement.failed();
}

void add_idle_backends(const Selection& selection, const std::vector<Target>& targets,
                       const CheckReport& report, std::vector<Result>& gaps) {
  for (const Target& target : targets) {
    if (std::ranges::count(selection.required, target.name) == 0) continue;
    const bool busy = std::ranges::any_of(report.results, [&](const Result& result) {
      return result.backend == target.name && ran(result);
    });
    if (!target.backend) {
      gaps.push_back(gap("", target.name, "", "it is required, but unavailable: " + target.reason));
    } else if (!busy && report.cases > 0 && report.errors.empty()) {
      gaps.push_back(
          gap("", target.name, "", "it is required, but ran none of the selected cases"));
    }
  }
}

bool ran_own_row(const Catalog& catalog, const Target& target, const CheckReport& report) {
  std::set<std::string> networks;
  for (const Result& result : report.results) {
    if (result.backend != target.name || !ran(result)) continue;
    if (result.judgement.failed() || result.kernel.starts_with(target.name + "/")) return true;
    networks.insert(result.case_id.substr(0, result.case_id.rfind('/')));
  }
  for (const CaseFile& file : catalog.files) {
    for (const NetworkCase& test : file.networks) {
      if (networks.contains(test.id) && uses_own_row(*target.backend, test)) return true;
    }
  }
  return false;
}

/// Neither built-in backends nor borrowed rows vouch for the plug-ins.
void add_idle_plugins(const Catalog& catalog, const Selection& selection,
                      const std::vector<Target>& targets, const CheckReport& report,
                      std::vector<Result>& gaps) {
  bool selected = false;
  bool reached = selection.shard.count > 1;  // their cases may be in another shard
  for (const Target& target : targets) {
    if (!is_plugin(target.name)) continue;
    selected = true;
    reached = reached || ran_own_row(catalog, target, report);
  }
  // Where nothing else was asked for, the verdict is already that nothing was checked.
  const bool other_work = std::ranges::any_of(report.results, [](const Result& result) {
    return result.judgement.status == Status::pass || !result.saved_on.empty();
  });
  for (const Target& target : targets) {
    if (reached || !is_plugin(target.name) || !other_work) continue;
    gaps.push_back(gap("", target.name, "",
                       target.backend ? "no selected case reaches a kernel of its own"
                                      : "it is given, but unavailable: " + target.reason));
  }
  if (const std::string& name = backend_names()[0]; !selected && is_plugin(name)) {
    gaps.push_back(gap("", name, "", "its plug-in is given but not run; add --backend " + name));
  }
}

void add_idle_rows(const std::string& op, const std::vector<Target>& targets,
                   const CheckReport& report, std::vector<Result>& gaps) {
  std::set<std::string> busy;
  for (const Result& result : report.results) {
    if (result.op == op && ran(result)) busy.insert(result.kernel);
  }
  for (const Target& target : targets) {
    if (!target.backend) continue;
    for (const Kernel& kernel : target.backend->kernels()) {
      if (kernel.op != op || busy.contains(kernel.path)) continue;
      if (is_borrowed(*target.backend, kernel)) continue;
      gaps.push_back(gap(op, target.name, kernel.path,
                         fmt::format("this row of {} ran no case: it declined them all", op)));
    }
  }
}

}  // namespace

bool uses_own_row(Backend& backend, const NetworkCase& test) {
  return std::ranges::any_of(kernels_used(backend, test),
                             [&](const Kernel* row) { return !is_borrowed(backend, *row); });
}

std::vector<Result> coverage_gaps(const Catalog& catalog, const Selection& selection,
                                  const std::vector<Target>& targets, const CheckReport& report) {
  std::vector<Result> gaps;
  add_idle_backends(selection, targets, report, gaps);
  add_idle_plugins(catalog, selection, targets, report, gaps);
  if (!catalog.complete || !selection.filters.empty() || !selection.kernel.empty() ||
      !selection.precisions.empty() || !report.errors.empty()) {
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
    if (ops_with_cases.contains(op)) {
      add_idle_rows(op, targets, report, gaps);
    } else {
      gaps.push_back(gap(op, "", "", fmt::format("the op {} has no case with a golden", op)));
    }
  }
  return gaps;
}

}  // namespace lockstep
