#include "harness/gate/runs/run_document.hpp"

#include "bisect/stats/paired_curves.hpp"
#include "harness/gate/document.hpp"

namespace lockstep::gate {
namespace {

/// The mean of the seeds and their range, at no more steps than a chart can show.
Json band_of(const Readings& readings) {
  constexpr size_t most_points = 500;
  std::vector<bisect::Curve> curves;
  for (const bisect::Reading* reading : readings) {
    if (!reading->curve.empty()) curves.push_back(reading->curve);
  }
  if (curves.empty()) return nullptr;
  const bisect::PairedCurves aligned(curves, curves);
  Json band;
  for (const auto& stretch : aligned.stretches(most_points)) {
    band["steps"].push_back(aligned.steps()[(stretch.begin + stretch.end) / 2]);
    band["mean"].push_back(bisect::mean(stretch.before));
    band["low"].push_back(std::ranges::min(stretch.before));
    band["high"].push_back(std::ranges::max(stretch.before));
  }
  return band;
}

Json side_of_metric(const SeedRuns& runs, size_t goal) {
  const Readings readings = readings_of(runs, goal);
  Json values = Json::array();
  for (const bisect::Reading* reading : readings) {
    values.push_back(is_lost(*reading) ? Json() : Json(reading->value.value_or(0)));
  }
  return {{"values", values}, {"curve", band_of(readings)}};
}

}  // namespace

void write_run_report(const Goals& goals, const RunReport& report, Json& document) {
  document.update({{"metrics", Json::array()},
                   {"seeds", report.seeds.head.size()},
                   {"runs", report.runs},
                   {"resumed_runs", report.resumed_runs}});
  for (size_t i = 0; i < report.seeds.verdicts.size(); ++i) {
    const Comparison& comparison = report.comparisons[i];
    document["metrics"].push_back({{"name", goals[i].metric},
                                   {"goal", goals[i].maximize ? "maximize" : "minimize"},
                                   {"status", status_of(comparison)},
                                   {"parts_at", comparison.step ? Json(*comparison.step) : Json()},
                                   {"base", side_of_metric(report.seeds.base, i)},
                                   {"head", side_of_metric(report.seeds.head, i)}});
  }
  if (const std::optional<Location>& dumps = report.dumps) {
    document["dump"] = {{"layer", dumps->layer.empty() ? Json() : Json(dumps->layer)},
                        {"details", dumps->details}};
  }
  if (report.bisect) document["bisect"] = *report.bisect;
}

}  // namespace lockstep::gate
