#include "harness/hunt/result.hpp"

#include "bisect/report_json.hpp"
#include "bisect/wording.hpp"
#include "harness/hunt/dumps.hpp"

namespace lockstep::hunt {

Result run(bisect::Request request, Preset preset, const std::string& golden,
           const bisect::Listener& listener, Item& item) {
  require(request.dump.empty() || !preset.chosen(), "--dump goes with --run");
  if (!golden.empty()) {
    require(!request.dump.empty(), "--golden needs --dump: the file that --run writes");
    require(request.metric == "exit", "--golden is the metric, so --metric cannot be given too");
    request.question = agreement_with(golden);
  }
  if (request.question) request.worse = bisect::Worse::higher;
  if (preset.chosen()) preset.complete(request);
  require(!request.run.empty(), "--run is needed: the command that measures a commit");
  Result result{bisect::find_culprits(request, listener)};
  const bisect::Findings& findings = result.report.findings;
  if (findings.verdict == bisect::Verdict::inconclusive) {
    item.cannot_judge({describe(findings.open.back(), result.report).headline});
    return result;
  }
  for (const bisect::Culprit& culprit : findings.culprits) {
    if (preset.chosen()) result.locations.push_back(preset.locate(result.report, culprit.commit));
    if (request.dump.empty()) continue;
    result.locations.push_back(locate_tensor(request, result.report, culprit.commit, golden));
  }
  item.pass();
  return result;
}

void Result::add_to(Json& document) const {
  document.update(json_of(report));
  const auto or_null = [](const std::string& name) { return name.empty() ? Json() : Json(name); };
  for (size_t i = 0; const auto& [layer, op, kernel, details] : locations) {
    document["culprits"][i++].update({{"layer", or_null(layer)},
                                      {"op", or_null(op)},
                                      {"kernel", or_null(kernel)},
                                      {"details", details}});
  }
}

}  // namespace lockstep::hunt
