#include "bisect/report_json.hpp"

#include <array>
#include <nlohmann/json.hpp>

#include "bisect/wording.hpp"

namespace lockstep::bisect {
namespace {

using Document = nlohmann::ordered_json;

Document change_json(const Change& change) {
  if (change.pairs == 0) return nullptr;
  return {{"before", change.before},
          {"after", change.after},
          {"size", change.size()},
          {"margin", change.margin},
          {"pairs", change.pairs}};
}

}  // namespace

Document json_of(const Report& report) {
  const Findings& findings = report.findings;
  const auto hash = [&](int commit) { return report.range.commits[commit].hash; };
  constexpr std::array verdicts{"found", "no-regression", "inconclusive"};
  const bool found = !findings.culprits.empty();
  Document document({{"metric", report.metric},
                     {"verdict", verdicts[size_t(findings.verdict)]},
                     {"commit", found ? Document(hash(findings.culprits[0].commit)) : Document()},
                     {"confidence", found ? Document(findings.culprits[0].confidence) : Document()},
                     {"runs", report.runs},
                     {"resumed_runs", report.resumed_runs},
                     {"builds", report.builds},
                     {"good", hash(report.range.good)},
                     {"bad", hash(report.range.bad)},
                     {"gap", change_json(findings.gap)},
                     {"culprits", Document::array()},
                     {"mended", Document::array()},
                     {"measurements", Document::array()},
                     {"open", Document::array()},
                     {"untestable", Document::array()},
                     {"warnings", report.warnings},
                     {"journal", report.journal.string()}});
  for (const Culprit& culprit : findings.culprits) {
    document["culprits"].push_back({{"commit", hash(culprit.commit)},
                                    {"subject", report.range.commits[culprit.commit].subject},
                                    {"confidence", culprit.confidence},
                                    {"change", change_json(culprit.change)},
                                    {"share", culprit.share}});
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
  for (const OpenQuestion& open : findings.open) {
    Document suspects = Document::array();
    for (const auto& [commit, chance] : open.suspects) {
      suspects.push_back({{"commit", hash(commit)}, {"chance", chance}});
    }
    document["open"].push_back(
        {{"reason", describe(open, report).headline}, {"suspects", suspects}});
  }
  for (const auto& [commit, reason] : report.untestable) {
    document["untestable"].push_back({{"commit", hash(commit)}, {"reason", reason}});
  }
  return document;
}

}  // namespace lockstep::bisect
