// The JSON of Google Benchmark, and so of `lockstep bench`.

#include <cmath>

#include "bisect/stats/numbers.hpp"
#include "harness/gate/benchmark_formats.hpp"

namespace lockstep::gate {
namespace {

/// The clock rate is left out, since it changes from run to run on one machine.
Machine machine_of(const Json& document) {
  Machine machine;
  const Json context = document.value("context", Json::object());
  for (const char* key : {"host_name", "num_cpus"}) {
    if (context.contains(key)) machine[key] = plain_text(context[key]);
  }
  for (const Json& cache : context.value("caches", Json::array())) {
    std::string& caches = machine["caches"];
    caches += (caches.empty() ? "" : " ") + plain_text(cache.at("size"));
  }
  if (!document.contains("environment")) return machine;
  machine["processor"] = document["environment"].at("processor");
  for (const auto& [name, backend] : document["environment"].at("backends").items()) {
    machine[name] = backend.value("device", "");
  }
  return machine;
}

double seconds_of(const Json& run) {
  static const std::map<std::string, double> units{
      {"ns", 1e-9}, {"us", 1e-6}, {"ms", 1e-3}, {"s", 1}};
  const std::string unit = run.value("time_unit", "ns");
  require(units.contains(unit), "its time_unit is '{}'", unit);
  const Json& time = run.at("real_time");
  require(time.is_number() && time.get<double>() >= 0, "its real_time is {}", time.dump());
  return time.get<double>() * units.at(unit);
}

void add_iteration(const Json& run, Timing& timing) {
  if (run.value("error_occurred", false)) {
    timing.error = run.value("error_message", "");
    if (timing.error.empty()) timing.error = "error_occurred is set";
  }
  timing.skipped |= run.value("skipped", false);
  if (timing.skipped || !timing.error.empty()) return;
  const double wall = std::max(least_seconds, seconds_of(run));
  const double usual = std::max(least_seconds, wall * run.value("steady_share", 1.0));
  timing.seconds.push_back(usual);
  if (run.contains("steady_mean_time")) {
    const double unevenness = number_in(run["steady_mean_time"]) / number_in(run.at("steady_time"));
    require(std::isfinite(unevenness) && unevenness > 0, "its steady times are not positive");
    timing.means.push_back(usual * unevenness);
    timing.computing.push_back(usual * unevenness);
  } else {
    const double on_core = number_in(run.value("cpu_time", Json())) / number_in(run["real_time"]);
    timing.means.push_back(wall);
    timing.computing.push_back(on_core < 1 ? wall * on_core : wall);
    timing.means_hold_waits = run.contains("steady_share");
  }
  timing.iterations += run.value("iterations", 0.0);
  timing.stall_shares.push_back(run.value("stall_share", 0.0));
  if (run.contains("yardstick_time")) timing.calibration.push_back(run["yardstick_time"]);
}

/// The mean comes before the deviation.
void add_aggregate(const Json& run, Timing& timing) {
  const int count = run.value("repetitions", run.value("iterations", 1));
  if (run.at("aggregate_name") == "mean" && seconds_of(run) > 0) {
    timing.summary = Estimate{seconds_of(run), 0, 0, count};
  } else if (run.at("aggregate_name") == "stddev" && timing.summary) {
    timing.summary->error = seconds_of(run) / std::sqrt(count);
    timing.summary->freedom = count - 1;
  }
}

void complete(Timing& timing) {
  if (!timing.seconds.empty()) {
    timing.summary.reset();
    // Each run's processor time leaves out other threads and devices, but the usual time has those.
    const double usual = median(timing.seconds);
    for (size_t i = 0; i < timing.means.size(); ++i) {
      timing.computing[i] = std::min(timing.means[i], std::max(timing.computing[i], usual));
    }
  } else if (timing.summary) {
    timing.seconds = timing.means = timing.computing = {timing.summary->size};
  } else if (timing.error.empty() && !timing.skipped) {
    timing.error = "the file has neither a time nor a mean for it";
  }
}

void add_run(const Json& run, Record& record) {
  const std::string aggregate = run.value("aggregate_name", "");
  if (aggregate == "BigO" || aggregate == "RMS") return;
  Timing& timing = record.timings[run.value("run_name", run.at("name").get<std::string>())];
  if (aggregate.empty()) {
    add_iteration(run, timing);
  } else {
    add_aggregate(run, timing);
  }
}

/// What only `lockstep bench` writes: how to run it again, and which calls a step makes.
void add_own_keys(const Json& document, Record& record) {
  const Json& environment = document.at("environment");
  record.commit = environment.at("commit");
  for (const auto& [name, facts] : environment.at("backends").items()) {
    for (const auto& [key, value] : facts.items()) record.backends[name][key] = plain_text(value);
  }
  for (const Json& run : document.at("benchmarks")) {
    record.timings.at(run.value("run_name", run.at("name").get<std::string>())).label =
        run.value("label", "");
  }
  for (auto& [name, timing] : record.timings) {
    timing.benchmark = name;
    // In both "train_step/NETWORK/BACKEND" and "kernel/OP/BACKEND/KERNEL" it comes third.
    const std::string rest = name.substr(name.find('/', name.find('/') + 1) + 1);
    timing.backend = rest.substr(0, rest.find('/'));
    timing.dtype = document.at("dtype");
    timing.threads = environment.at("threads");
    timing.wait_policy = environment.at("wait_policy");
    timing.calls = nlohmann::json(document.at("calls").value(name, Json::array()));
  }
}

}  // namespace

Record google_benchmark_record(const Json& document, std::string& place) {
  Record record{.machine = machine_of(document), .scope = {.sections = {"speed"}}};
  size_t position = 0;
  for (const Json& run : document["benchmarks"]) {
    place = fmt::format("benchmarks[{}]: ", position++);
    add_run(run, record);
  }
  place.clear();
  if (document.value("command", "") == "bench") add_own_keys(document, record);
  for (auto& entry : record.timings) complete(entry.second);
  return record;
}

}  // namespace lockstep::gate
