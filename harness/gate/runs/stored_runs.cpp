#include "harness/gate/runs/stored_runs.hpp"

#include <sys/utsname.h>

#include <thread>

#include "engine/base/text.hpp"
#include "engine/core/machine.hpp"

namespace lockstep::gate {
namespace {

constexpr const char* runs_format = "lockstep-run-baseline";
constexpr int runs_version = 1;

StoredRuns parse_stored_runs(const Json& json) {
  require(json.at("schema") == runs_version, "it has version {}, and this program reads {}",
          json.at("schema").dump(), runs_version);
  StoredRuns stored{json.at("commit"),  json.at("command"),   json.at("environment"),
                    json.at("metrics"), json.at("maximized"), json.at("deterministic"),
                    json.at("dump"),    json.at("golden")};
  for (const Json& run : json.at("runs")) {
    stored.runs.push_back(seed_run_of(run, stored.metrics.size()));
    require(std::ranges::none_of(stored.runs.back().readings, is_lost), "seed {} lacks a value",
            stored.runs.size());
  }
  require(stored.runs.size() > 1, "it has too few runs");
  return stored;
}

}  // namespace

SeedRuns StoredRuns::runs_for(const Goals& goals, const std::string& file) const {
  SeedRuns selected;
  for (const SeedRun& run : runs) selected.push_back({{}, run.seconds, run.calibration});
  for (const Goal& goal : goals) {
    const auto index = size_t(std::ranges::find(metrics, goal.metric) - metrics.begin());
    require(index < metrics.size(), "{}: it holds nothing of '{}', but only {}", file, goal.metric,
            join(metrics));
    require(goal.maximize == (std::ranges::count(maximized, goal.metric) > 0),
            "{}: it was accepted with --{} '{}'", file, goal.maximize ? "minimize" : "maximize",
            goal.metric);
    for (size_t i = 0; i < runs.size(); ++i) {
      selected[i].readings.push_back(runs[i].readings[index]);
    }
  }
  return selected;
}

FileKind stored_runs_file() {
  const auto holds = [](const auto& file) { return top_level_of(file)["format"] == runs_format; };
  return {.name = "a baseline of gate --run", .holds = holds, .updated_in_place = true};
}

StoredRuns read_stored_runs(const std::string& file) {
  const Json json = read_json(file);
  require(json.is_object() && json.value("format", Json()) == runs_format,
          "{}: it is not a baseline of gate --run; write one with --accept", file);
  return reading_json(file, "this baseline is damaged", [&] {
    try {
      return parse_stored_runs(json);
    } catch (const InputError& error) {
      fail("{}: {}", file, error.what());
    }
  });
}

void write_stored_runs(const std::string& file, const StoredRuns& stored) {
  std::string text = text_of({{"format", runs_format},
                              {"schema", runs_version},
                              {"commit", stored.commit},
                              {"command", stored.command},
                              {"environment", stored.machine},
                              {"metrics", stored.metrics},
                              {"maximized", stored.maximized},
                              {"deterministic", stored.deterministic},
                              {"dump", stored.dump},
                              {"golden", stored.golden},
                              {"runs", Json::array()}});
  // One line for each run, where the library would take one for each point of a curve.
  std::vector<std::string> lines;
  for (const SeedRun& run : stored.runs) lines.push_back("\n  " + line_of(run));
  text.insert(text.rfind(']'), join(lines, ",") + "\n ");
  write_output(file, stored_runs_file(), text);
}

Machine this_machine() {
  utsname host{};
  uname(&host);
  return {{"host_name", host.nodename},
          {"processor", processor_name()},
          {"num_cpus", std::to_string(std::thread::hardware_concurrency())}};
}

}  // namespace lockstep::gate
