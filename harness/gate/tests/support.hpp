// No test of the gate depends on how long anything takes: the times that are judged are made up.
#pragma once

#include "harness/tests/support.hpp"

namespace lockstep::gate_test {

using Words = std::vector<std::string>;

struct Gated : Outcome {
  Json document;

  /// "kind: name" for each change.
  std::vector<std::string> changes() const {
    std::vector<std::string> names;
    for (const Json& change : document.at("changes")) {
      names.push_back(change.value("kind", "") + ": " + change.value("name", ""));
    }
    return names;
  }
};

inline Gated run(Words arguments) {
  const Scratch scratch;
  arguments.insert(arguments.end(), {"--json", scratch / "out.json"});
  const Outcome outcome = lockstep(arguments);
  return {outcome, Json::parse(read_file(scratch / "out.json"))};
}

inline std::string benchmarks(const std::map<std::string, std::vector<double>>& times,
                              const std::string& unit = "ns", const std::string& host = "a") {
  Json runs = Json::array();
  for (const auto& [name, values] : times) {
    for (const double value : values) {
      runs.push_back({{"name", name}, {"real_time", value}, {"time_unit", unit}});
    }
  }
  return Json{{"context", {{"host_name", host}, {"num_cpus", 2}}}, {"benchmarks", runs}}.dump(1);
}

inline Gated gate_files(const std::string& before, const std::string& after, Words more = {}) {
  const Scratch scratch;
  more.insert(more.begin(), {"gate", "--baseline", scratch.write("a.json", before), "--current",
                             scratch.write("b.json", after)});
  return run(more);
}

inline const std::vector<double> steady{100, 101, 99, 100.5, 99.5, 100.2, 99.8, 100};

inline std::vector<double> times(double factor, std::vector<double> values = steady) {
  for (double& value : values) value *= factor;
  return values;
}

}  // namespace lockstep::gate_test
