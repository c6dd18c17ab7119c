#include "harness/hunt/result.hpp"

#include <array>

#include "bisect/wording.hpp"

namespace lockstep::hunt {
namespace {

Json to_json(const bisect::Change& change) {
  if (change.pairs == 0) return nullptr;
  return {{"before", change.before},
          {"after", change.after},
          {"size", change.size()},
          {"margin", change.margin},
          {"pairs", change.pairs}};
}

}  // namespace

Result run(bisect::Request request, Preset preset, const bisect::Listener& listener, Item& item) {
  if (preset.chosen()) preset.complete(request);
  require(!request.run.empty(), "--run is needed: the command that measures a commit");
  Result result{bisect::find_culprits(request, listener)};
  const bisect::Findings& findings = result.report.findings;
  if (findings.verdict == bisect::Verdict::inconclusive) {
    item.cannot_judge({describe(findings.open.back(), result.report).headline});
    return result;
  }
  for (const bisect::Culprit& culprit : findings.culprits) {
    if (!preset.chosen()) break;
    result.locations[culprit.commit] =
        request.launcher.empty()
            ? preset.locate(result.report, culprit.commit)
            : gate::Location{
                  .details = {
                      "to name the layer, bisect this commit on a node, without --launcher"}};
  }
  item.pass();
  return result;
}

void Result::add_to(Json& document) const {
  const bisect::Findings& findings = report.findings;
  const auto hash = [&](int commit) { return report.range.commits[commit].hash; };
  constexpr std::array verdicts{"found", "no-regression", "inconclusive"};
  const bool found = !findings.culprits.empty();
  document.update({{"metric", report.metric},
                   {"verdict", verdicts[size_t(findings.verdict)]},
                   {"commit", found ? Json(hash(findings.culprits[0].commit)) : Json()},
                   {"confidence", found ? Json(findings.culprits[0].confidence) : Json()},
                   {"runs", report.runs},
                   {"resumed_runs", report.resumed_runs},
                   {"builds", report.builds},
                   {"good", hash(report.range.good)},
                   {"bad", hash(report.range.bad)},
                   {"gap", to_json(findings.gap)},
                   {"culprits", Json::array()},
                   {"mended", Json::array()},
                   {"measurements", Json::array()},
                   {"open", Json::array()},
                   {"untestable", Json::array()},
                   {"warnings", report.warnings},
                   {"journal", report.journal.string()}});
  for (const bisect::Culprit& culprit : findings.culprits) {
    document["culprits"].push_back({{"commit", hash(culprit.commit)},
                                    {"subject", report.range.commits[culprit.commit].subject},
                                    {"confidence", culprit.confidence},
                                    {"change", to_json(culprit.change)},
                                    {"share", culprit.share}});
    if (!locations.contains(culprit.commit)) continue;
    const auto& [layer, op, kernel, details] = locations.at(culprit.commit);
    const auto or_null = [](const std::string& name) { return name.empty() ? Json() : Json(name); };
    document["culprits"].back().update({{"layer", or_null(layer)},
                                        {"op", or_null(op)},
                                        {"kernel", or_null(kernel)},
                                        {"details", details}});
  }
  for (const auto& [commit, by] : findings.mended) {
    document["mended"].push_back({{"commit", hash(commit)}, {"by", hash(by)}});
  }
  for (const auto& [commit, values] : report.values) {
    document["measurements"].push_back({{"commit", hash(commit)},
                                        {"position", commit - report.range.good},
                                        {"subject", report.range.commits[commit].subject},
                                        {"values", values}});
  }
  for (const bisect::OpenQuestion& open : findings.open) {
    Json suspects = Json::array();
    for (const auto& [commit, chance] : open.suspects) {
      suspects.push_back({{"commit", hash(commit)}, {"chance", chance}});
    }
    document["open"].push_back(
        {{"reason", describe(open, report).headline}, {"suspects", suspects}});
  }
  for (const auto& [commit, reason] : report.untestable) {
    document["untestable"].push_back({{"commit", hash(commit)}, {"reason", reason}});
  }
}

}  // namespace lockstep::hunt
