// What `pytest --benchmark-json` and `--benchmark-save` write. A test that fails is left out of it.

#include "harness/gate/benchmark_formats.hpp"

namespace lockstep::gate {
namespace {

/// Python's version is left out: to time a new one against the old is a fair question.
Machine pytest_machine(const Json& info) {
  Machine machine;
  if (info.contains("node")) machine["host_name"] = plain_text(info["node"]);
  const Json cpu = info.contains("cpu") ? info["cpu"] : Json();
  if (cpu.contains("count")) machine["num_cpus"] = plain_text(cpu["count"]);
  if (cpu.contains("brand_raw")) machine["processor"] = plain_text(cpu["brand_raw"]);
  return machine;
}

Timing pytest_timing(const Json& stats) {
  if (stats.contains("data")) return timing_of_rounds(stats["data"], "data");
  constexpr double quartiles_in_deviations = 1.349;
  const auto seconds = [&](const char* key) { return checked_seconds(stats.at(key), key); };
  return timing_of_statistics({.count = stats.at("rounds"),
                               .mean = seconds("mean"),
                               .median = seconds("median"),
                               .deviation = seconds("stddev"),
                               .bulk_deviation = seconds("iqr") / quartiles_in_deviations});
}

}  // namespace

Record pytest_benchmark_record(const Json& document, std::string& place) {
  Record record{.machine = pytest_machine(document.at("machine_info")),
                .scope = {.sections = {"speed"}}};
  size_t position = 0;
  for (const Json& test : document.at("benchmarks")) {
    place = fmt::format("benchmarks[{}]: ", position++);
    const std::string name = test.at(test.contains("fullname") ? "fullname" : "name");
    require(!record.timings.contains(name), "another is called '{}' too", name);
    record.timings[name] = pytest_timing(test.at("stats"));
  }
  place.clear();
  return record;
}

}  // namespace lockstep::gate
