#include "harness/cli/gate_output.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

namespace lockstep::cli {
namespace {

using gate::Comparison;
using gate::Outcome;

std::string reach_of(const std::string& kind, double detectable) {
  if (!std::isfinite(detectable)) return "none";
  if (kind == "error") return fmt::format("{:.0f}% of a tolerance", 100 * detectable);
  return kind == "speed" || kind == "busy" || kind == "loss"
             ? fmt::format("{:.1f}%", 100 * detectable)
             : fmt::format("{:.3f}", detectable);
}

void print_change(const Comparison& change, Console& console) {
  std::vector<std::string> details = change.details;
  if (change.outcome == Outcome::inconclusive && change.detectable) {
    details.push_back("the smallest change that it could have seen: " +
                      reach_of(change.kind, *change.detectable));
  }
  console.verdict(change.outcome == Outcome::fail ? "FAIL" : "OPEN",
                  fmt::format("{}: {}: {}", change.kind, change.name, change.summary), details);
}

/// One line for each kind, with the comparison that could have seen least.
void print_passes(const gate::Comparisons& comparisons, Console& console) {
  std::map<std::string, std::vector<const Comparison*>> by_kind;
  for (const Comparison& each : comparisons) {
    if (each.outcome == Outcome::pass) by_kind[each.kind].push_back(&each);
  }
  for (const auto& [kind, passes] : by_kind) {
    const Comparison& bluntest = *std::ranges::max(passes, {}, &Comparison::detectable);
    std::string line = passes.size() == 1 ? fmt::format("{}: {}", bluntest.name, bluntest.summary)
                                          : fmt::format("{} passed", passes.size());
    if (bluntest.detectable) {
      line += "; it could have seen a change of " + reach_of(kind, *bluntest.detectable);
    }
    console.line("  {:<9} {}", kind, line);
  }
}

Json to_json(const Comparison& comparison) {
  constexpr std::array statuses{"pass", "fail", "inconclusive"};
  Json json{{"kind", comparison.kind},
            {"name", comparison.name},
            {"status", statuses[size_t(comparison.outcome)]},
            {"summary", comparison.summary},
            {"details", comparison.details}};
  if (comparison.before) json["before"] = *comparison.before;
  if (comparison.after) json["after"] = *comparison.after;
  if (comparison.detectable) json["detectable"] = *comparison.detectable;
  if (!comparison.layer.empty()) json["layer"] = comparison.layer;
  if (!comparison.kernel.empty()) json["kernel"] = comparison.kernel;
  return json;
}

Json to_json(const gate::Record& record) {
  Json json{{"commit", record.commit},
            {"machine", record.machine},
            {"curves", Json::object()},
            {"seconds", Json::object()}};
  for (const auto& [name, training] : record.trainings) {
    for (const gate::Curve& curve : training.curves) {
      json["curves"][name].push_back({{"loss", curve.loss}, {"accuracy", curve.accuracy}});
    }
  }
  for (const auto& [name, timing] : record.timings) json["seconds"][name] = timing.seconds;
  return json;
}

}  // namespace

Exit report_gate(const gate::Record& base, const gate::Record& head,
                 const gate::Comparisons& comparisons, Console& console, Json& document) {
  const auto failed = std::ranges::count(comparisons, Outcome::fail, &Comparison::outcome);
  const auto open = std::ranges::count(comparisons, Outcome::inconclusive, &Comparison::outcome);
  const size_t count = comparisons.size();
  if (failed > 0) {
    console.verdict("FAIL", fmt::format("{} of {} comparisons", failed, count));
  } else if (open > 0) {
    console.verdict("NONE", fmt::format("no verdict on {} of {} comparisons", open, count));
  } else if (count == 0) {
    console.verdict("NONE", "there was nothing to compare");
  } else {
    console.verdict("PASS", fmt::format("no drift in {} comparisons", count));
  }
  document.update({{"changes", Json::array()},
                   {"comparisons", Json::array()},
                   {"base", to_json(base)},
                   {"head", to_json(head)}});
  constexpr int shown_per_kind = 6;
  std::map<std::string, int> shown;
  for (const Outcome outcome : {Outcome::fail, Outcome::inconclusive}) {
    for (const Comparison& each : comparisons) {
      if (each.outcome != outcome) continue;
      if (++shown[each.kind] <= shown_per_kind) print_change(each, console);
      if (outcome == Outcome::fail) document["changes"].push_back(to_json(each));
    }
  }
  for (const auto& [kind, changes] : shown) {
    if (changes <= shown_per_kind) continue;
    console.line("      {} more of the kind '{}' are in --json", changes - shown_per_kind, kind);
  }
  for (const Comparison& each : comparisons) document["comparisons"].push_back(to_json(each));
  print_passes(comparisons, console);
  return failed > 0 ? Exit::mismatch : open > 0 || count == 0 ? Exit::no_verdict : Exit::good;
}

}  // namespace lockstep::cli
