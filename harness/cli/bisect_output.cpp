#include "harness/cli/bisect_output.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

namespace lockstep::cli {
namespace {

using bisect::Change;
using bisect::Ending;
using bisect::OpenQuestion;
using bisect::Report;

std::string title_of(const bisect::Commit& commit) {
  return fmt::format("{} {} ({})", commit.short_hash(), commit.subject, commit.author);
}

/// Rounded down, since no number of runs makes it certain.
std::string percent(double chance) {
  return fmt::format("{:.1f}%", std::min(std::floor(1000 * chance), 999.0) / 10);
}

const char* unit_of(const std::string& metric) {
  return metric == "time" ? " s" : metric.ends_with("/steady_time") ? " ms" : "";
}

std::string describe(const Change& change, const std::string& metric) {
  const std::string runs = fmt::format("{} run{} each", change.pairs, change.pairs == 1 ? "" : "s");
  if (metric == "exit") {
    return fmt::format("fails {:.0f}% -> {:.0f}% of {}", 100 * change.before, 100 * change.after,
                       runs);
  }
  // Enough digits to show the change.
  const double ratio = std::abs(change.before / change.size());
  const int digits = std::isfinite(ratio) && ratio > 100 ? 2 + int(std::log10(ratio)) : 4;
  std::string text = fmt::format("{0:.{2}g}{3} -> {1:.{2}g}{3}, by {4:+.3g}", change.before,
                                 change.after, digits, unit_of(metric), change.size());
  if (std::isfinite(change.margin)) text += fmt::format(" +/- {:.2g}", change.margin);
  if (change.before > 0) text += fmt::format(" ({:+.3g}%)", 100 * change.size() / change.before);
  return text + ", in " + runs;
}

std::string reason_for(const OpenQuestion& open, const Report& report) {
  if (!open.ending) return "the runs ran out; the same command with a larger --max-runs goes on";
  switch (*open.ending) {
    case Ending::untestable_end:
      if (report.untestable.contains(report.range.good)) return "the good end cannot be tested";
      return "the bad end cannot be tested";
    case Ending::always_fails:
      return "every run fails at both ends";
    case Ending::loses_values:
      return "the values are alike, but the bad end more often gives none; hunt for that with "
             "--metric exit";
    case Ending::inseparable:
      return "there is a change, but the commits that would pin it down cannot be tested";
    case Ending::unconfirmed:
      return "the chief suspect is not clearly worse than its parent; among merges, try "
             "--first-parent";
    case Ending::gradual:
      return "the change seems gradual, since the steps that were found explain little of it";
    default:
      return "the noise hides whether the ends differ";
  }
}

void print_open(const OpenQuestion& open, const Report& report, Console& console) {
  constexpr size_t most_shown = 8;
  std::vector<std::string> details;
  for (const auto& [commit, chance] : open.suspects) {
    if (details.size() == most_shown) {
      details.push_back(fmt::format("and {} more", open.suspects.size() - most_shown));
      break;
    }
    details.push_back(fmt::format("suspect, at {}: {}{}", percent(chance),
                                  title_of(report.range.commits[commit]),
                                  report.untestable.contains(commit) ? ", untestable" : ""));
  }
  for (const int end : {report.range.good, report.range.bad}) {
    if (open.ending != Ending::untestable_end || !report.untestable.contains(end)) continue;
    details.push_back(report.untestable.at(end));
    details.push_back("the commands see only committed files, in " + report.checkout(end).string());
  }
  const bool is_verdict = report.findings.verdict == bisect::Verdict::inconclusive;
  console.verdict("OPEN",
                  (is_verdict ? "inconclusive: " : "there may be a further culprit: ") +
                      reason_for(open, report),
                  details);
}

void print_all_clear(const Change& gap, const std::string& metric, Console& console) {
  // With no failure in n runs, the 95% limit of the rate is 3 / n.
  const bool never_fails = metric == "exit" && gap.before == 0 && gap.after == 0;
  const double reach = never_fails ? 3.0 / gap.pairs : std::abs(gap.size()) + gap.margin;
  std::vector<std::string> details;
  if (std::abs(gap.size()) > gap.margin) {
    details.emplace_back("the ends may differ a little, or for the better");
  } else if (reach > 0) {
    details.push_back(
        metric == "exit"
            ? fmt::format("a change in under {:.0f}% of runs could have been missed", 100 * reach)
            : fmt::format("a change of under {:.2g}{} could have been missed", reach,
                          unit_of(metric)));
  }
  console.verdict("PASS", "no regression: the bad end is no worse than the good one", details);
}

Json to_json(const Change& change) {
  if (change.pairs == 0) return nullptr;
  return {{"before", change.before},
          {"after", change.after},
          {"size", change.size()},
          {"margin", change.margin},
          {"pairs", change.pairs}};
}

}  // namespace

void print_report(const Report& report, const Locations& locations, const std::string& metric,
                  Console& console) {
  const bisect::Findings& findings = report.findings;
  for (const bisect::Culprit& culprit : findings.culprits) {
    std::string weight = "confidence " + percent(culprit.confidence);
    if (std::isfinite(culprit.share)) {
      weight += fmt::format("; explains {:.0f}% of the gap between the ends", 100 * culprit.share);
    }
    std::vector<std::string> details{"from its parent: " + describe(culprit.change, metric),
                                     weight};
    if (const auto location = locations.find(culprit.commit); location != locations.end()) {
      std::ranges::copy(location->second.details, std::back_inserter(details));
    }
    console.verdict("FOUND", title_of(report.range.commits[culprit.commit]), details);
  }
  if (findings.verdict == bisect::Verdict::no_regression) {
    print_all_clear(findings.gap, metric, console);
  }
  for (const OpenQuestion& open : findings.open) print_open(open, report, console);
  for (const std::string& warning : report.warnings) console.verdict("WARN", warning);
  if (findings.gap.pairs > 0) console.line("good to bad: {}", describe(findings.gap, metric));
  console.line("suspects: {}, runs: {}, builds: {}, untestable: {}", report.range.suspects(),
               report.runs, report.builds, report.untestable.size());
}

void describe_report(const Report& report, const Locations& locations, Json& document) {
  const bisect::Findings& findings = report.findings;
  const auto hash = [&](int commit) { return report.range.commits[commit].hash; };
  constexpr std::array verdicts{"found", "no-regression", "inconclusive"};
  const bool found = !findings.culprits.empty();
  document.update({{"verdict", verdicts[size_t(findings.verdict)]},
                   {"commit", found ? Json(hash(findings.culprits[0].commit)) : Json()},
                   {"confidence", found ? Json(findings.culprits[0].confidence) : Json()},
                   {"runs", report.runs},
                   {"resumed_runs", report.resumed_runs},
                   {"builds", report.builds},
                   {"good", hash(report.range.good)},
                   {"bad", hash(report.range.bad)},
                   {"gap", to_json(findings.gap)},
                   {"culprits", Json::array()},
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
  for (const auto& [commit, values] : report.values) {
    document["measurements"].push_back({{"commit", hash(commit)},
                                        {"position", commit - report.range.good},
                                        {"subject", report.range.commits[commit].subject},
                                        {"values", values}});
  }
  for (const OpenQuestion& open : findings.open) {
    Json suspects = Json::array();
    for (const auto& [commit, chance] : open.suspects) {
      suspects.push_back({{"commit", hash(commit)}, {"chance", chance}});
    }
    document["open"].push_back({{"reason", reason_for(open, report)}, {"suspects", suspects}});
  }
  for (const auto& [commit, reason] : report.untestable) {
    document["untestable"].push_back({{"commit", hash(commit)}, {"reason", reason}});
  }
}

}  // namespace lockstep::cli
