#include "harness/cli/model_output.hpp"

#include <algorithm>
#include <set>

#include "engine/base/text.hpp"

namespace lockstep::cli {
namespace {

using model::ModelReport;
using model::NodeResult;
using model::Run;

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// The nodes that did right by inputs that a guilty node had spoiled.
int64_t count_heirs(const Run& run) {
  std::set<std::string> spoiled;
  int64_t heirs = 0;
  for (const NodeResult& result : run.nodes) {
    const model::Node& node = *result.node;
    const bool reads = !node.fixed && std::ranges::any_of(node.inputs, [&](const auto& name) {
      return !name.empty() && spoiled.contains(name);
    });
    if (reads || result.grade.failure) spoiled.insert(node.outputs.begin(), node.outputs.end());
    heirs += reads && !result.grade.failure ? 1 : 0;
  }
  return heirs;
}

std::vector<std::string> other_guilty(const Run& run) {
  constexpr size_t most = 8;
  std::vector<std::string> titles;
  for (const NodeResult& result : run.nodes) {
    if (result.grade.failure && &result != run.first_guilty()) {
      titles.push_back(result.node->title());
    }
  }
  if (titles.size() <= most) return titles;
  const size_t hidden = titles.size() - most;
  titles.resize(most);
  titles.push_back(fmt::format("and {} more", hidden));
  return titles;
}

void print_failure(Console& console, const Run& run) {
  const model::Finding& finding = first_finding(run);
  std::vector<std::string> details = finding.details;
  const NodeResult* guilty = run.first_guilty();
  if (!guilty && !run.finished) {
    return console.verdict("FAIL", fmt::format("{} did not finish ({})", run.backend, run.data),
                           details);
  }
  if (!guilty) {
    const std::string subject =
        run.backend == model::stored_outputs
            ? fmt::format("the stored output '{}'", finding.tensor)
            : fmt::format("the output '{}' on {}", finding.tensor, run.backend);
    return console.verdict(
        "FAIL", fmt::format("{} differs from the oracle ({})", subject, run.data), details);
  }
  details.push_back(fmt::format("its own error is {:.2g}, and it inherited {:.2g}", guilty->own,
                                guilty->inherited));
  if (const auto others = other_guilty(run); !others.empty()) {
    details.push_back("also at fault: " + join(others));
  }
  if (const int64_t heirs = count_heirs(run); heirs > 0) {
    details.push_back(counted(heirs, "later node") +
                      (heirs == 1 ? " only inherits" : " only inherit") + " the error");
  }
  console.verdict("FAIL",
                  fmt::format("first divergence: {}, in node {} on {} ({})", finding.tensor,
                              guilty->node->title(), run.backend, run.data),
                  details);
}

void print_no_verdict(Console& console, const ModelReport& report) {
  std::vector<std::string> lines;
  std::set<std::string> ops;
  for (const auto& [op, reason, nodes] : report.refusals) {
    ops.insert(op);
    lines.push_back(
        fmt::format("{}: {} ({}{})", op, reason, nodes[0],
                    nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : ""));
  }
  if (!ops.empty()) {
    console.verdict("NONE", "unsupported: " + join({ops.begin(), ops.end()}), lines);
  }
  for (const std::string& gap : report.gaps) console.verdict("NONE", gap);
}

void print_nodes(Console& console, const Run& run) {
  console.line("      {:<8} {:>8} {:>9} {:>6}  node", "", "own", "inherited", "used");
  for (const NodeResult& result : run.nodes) {
    console.line("      {:<8} {:>8.1e} {:>9.1e} {:>5.0f}%  {}", status_of(result), result.own,
                 result.inherited, 100 * result.grade.used, result.node->title());
  }
}

void print_run(Console& console, const Run& run, bool all_nodes) {
  std::map<std::string_view, int64_t> counts;
  std::set<std::string> on_host;
  double used = 0;
  for (const NodeResult& result : run.nodes) {
    ++counts[status_of(result)];
    if (result.placement == model::Placement::host) on_host.insert(result.node->op);
    if (!result.grade.failure) used = std::max(used, result.grade.used);
  }
  std::vector<std::string> parts;
  if (!run.nodes.empty()) {
    parts.push_back(fmt::format("{} passed, {} failed; at most {:.0f}% of a tolerance used",
                                counted(counts["pass"], "node"), counts["fail"], 100 * used));
  }
  if (!run.finished) {
    parts.emplace_back("it gave no outputs");
  } else {
    parts.push_back(fmt::format(
        "the outputs are {:.2g} from the oracle's{}", run.drift,
        run.has_envelope ? fmt::format(", {:.3g} of their envelope", run.outputs.used) : ""));
  }
  console.line("  {:<7} {}", run.backend, join(parts, "; "));

  std::vector<std::string> notes = run.notes;
  if (counts["declined"] > 0) notes.push_back(counted(counts["declined"], "node") + " declined");
  if (!on_host.empty()) {
    notes.push_back(fmt::format("{} on the host instead: {}", counted(counts["host"], "node"),
                                join({on_host.begin(), on_host.end()})));
  }
  if (run.backend == "ref") notes = {"it is the oracle, rounded to the model's types at each call"};
  for (const std::string& note : notes) console.line("          {}", note);
  if (all_nodes && !run.nodes.empty()) print_nodes(console, run);
}

}  // namespace

std::string_view status_of(const NodeResult& result) {
  constexpr std::array placements{"pass", "host", "declined"};
  return result.grade.failure ? "fail" : placements[size_t(result.placement)];
}

const model::Finding& first_finding(const Run& run) {
  const NodeResult* guilty = run.first_guilty();
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): a run that failed has one or the other
  return *(guilty ? guilty->grade : run.outputs).failure;
}

void print_report(Console& console, const ModelReport& report, bool all_nodes) {
  const Run* first = report.first_failed();
  if (first) print_failure(console, *first);
  // One fault shows in every set of inputs, so each backend's is spelled out once.
  std::set<std::string> shown{first ? first->backend : ""};
  for (const Run& run : report.runs) {
    if (run.failed() && shown.insert(run.backend).second) print_failure(console, run);
  }
  print_no_verdict(console, report);
  if (!first && report.refusals.empty() && report.gaps.empty()) {
    console.verdict(
        "PASS", fmt::format("{}: {}, opset {}", report.model->file.string(),
                            counted(std::ssize(report.model->nodes), "node"), report.model->opset));
  }
  for (const std::string& warning : report.warnings) console.warning(warning);
  for (const auto& [name, contents] : report.data) {
    console.line("{}: {}", name, contents);
    for (const Run& run : report.runs) {
      if (run.data == name) print_run(console, run, all_nodes);
    }
  }
  for (const model::BackendState& backend : report.backends) {
    if (backend.unavailable.empty() || !report.gaps.empty()) continue;
    console.line("  {:<7} skipped: {}", backend.name, backend.unavailable);
  }
}

}  // namespace lockstep::cli
