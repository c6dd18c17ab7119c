#include "harness/gate/runs/seed_run.hpp"

#include <algorithm>

namespace lockstep::gate {

void to_json(Json& json, const SeedRun& run) {
  json = {{"seconds", run.seconds}, {"calibration", run.calibration}, {"metrics", Json::array()}};
  if (!run.failure.empty()) json["failure"] = run.failure;
  for (const bisect::Reading& reading : run.readings) {
    Json& entry = json["metrics"].emplace_back(Json::object());
    if (reading.value) entry["value"] = *reading.value;
    if (!reading.problem.empty()) entry["problem"] = reading.problem;
    if (reading.untestable) entry["untestable"] = true;
    if (reading.curve.empty()) continue;
    entry["steps"] = reading.curve.steps;
    entry["values"] = reading.curve.values;
  }
}

SeedRun seed_run_of(const Json& json, size_t metrics) {
  SeedRun run{.seconds = json.at("seconds"),
              .calibration = json.at("calibration"),
              .failure = json.value("failure", "")};
  for (const Json& entry : json.at("metrics")) {
    bisect::Reading& reading = run.readings.emplace_back();
    if (entry.contains("value")) reading.value = entry["value"].get<double>();
    reading.problem = entry.value("problem", "");
    reading.untestable = entry.value("untestable", false);
    bisect::Curve& curve = reading.curve;
    entry.value("steps", Json::array()).get_to(curve.steps);
    entry.value("values", Json::array()).get_to(curve.values);
    require(curve.steps.size() == curve.values.size() &&
                std::ranges::adjacent_find(curve.steps, std::greater_equal()) == curve.steps.end(),
            "a curve's steps do not rise, or do not go with its values");
  }
  require(run.readings.size() == metrics, "a run has {} metrics, not {}", run.readings.size(),
          metrics);
  return run;
}

}  // namespace lockstep::gate
