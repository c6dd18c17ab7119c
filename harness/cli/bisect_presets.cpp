#include "harness/cli/bisect_presets.hpp"

#include "engine/core/machine.hpp"
#include "harness/bench/work.hpp"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* metric_file = "build/bisect.json";

/// Exit 2 or 3 means that this commit cannot answer, and not that it is bad.
std::string or_skip(const std::string& arguments) {
  return fmt::format(
      "OMP_WAIT_POLICY=passive {} {}; code=$?; case $code in 2|3) exit 125;; *) exit $code;; esac",
      gate::built_program, arguments);
}

/// As the user's checkout has it, since the running program may be older.
Network network_in(const fs::path& checkout, const std::string& name) {
  const fs::path own = checkout / "cases/networks" / (name + ".toml");
  require(!fs::path(name).has_extension(), "'{}' must be the name of one of cases/networks", name);
  return load_network(fs::exists(own) ? own : network_file(name));
}

gate::Program program_in(const fs::path& checkout) {
  return {checkout / gate::built_program, checkout};
}

}  // namespace

void BisectPreset::declare(Options& options) {
  options.text("--case", case_filter,
               "In Lockstep's repository: when did this case start to fail?");
  options.text("--accuracy", accuracy, "Likewise: when did this network learn worse?");
  options.text("--speed", speed, "Likewise: when did this network's step get slower?");
  options.text("--busy", busy, "Likewise: when did this network start to leave its device idle?");
  options.text("--backend", backend,
               "The backend for those (default: cpu, and for --busy the GPU's)");
  options.text("--data", data, "What --accuracy and --busy train on (default: the network's data)");
}

bool BisectPreset::chosen() const { return !(case_filter + accuracy + speed + busy).empty(); }

void BisectPreset::complete(bisect::Request& request) {
  require(case_filter.empty() + accuracy.empty() + speed.empty() + busy.empty() == 3 &&
              request.run.empty(),
          "give only one of --run, --case, --accuracy, --speed and --busy");
  const fs::path top = bisect::Repository(request.repository).top();
  require(gate::is_lockstep_checkout(top),
          "{}: this is not a checkout of Lockstep, so it needs --run", top.string());
  if (backend.empty()) backend = busy.empty() ? "cpu" : timed_backend_names().back();
  require(busy.empty() || backend != "cpu", "--busy needs a device: give --backend cuda or opencl");
  if (!data.empty()) data = fs::absolute(data);
  const std::string on_data = data.empty() ? "" : " --data " + shell_word(data);
  if (request.build.empty()) request.build = gate::lockstep_build_command({backend});
  const std::string on_backend = " --backend " + shell_word(backend);
  if (!case_filter.empty()) {
    request.run = or_skip("check " + shell_word(case_filter) + on_backend +
                          R"( --suite huge --cases "$LOCKSTEP_GOOD_CHECKOUT/cases")");
    request.metric = "exit";
    request.worse = bisect::Worse::higher;
    return;
  }
  const Network network = network_in(top, accuracy + speed + busy);
  if (!busy.empty()) {
    request.run = or_skip(fmt::format("util {}{}{} --min-busy 0 --json {}", shell_word(busy),
                                      on_backend, on_data, metric_file));
    request.metric = fmt::format("json:{}#/busy", metric_file);
    request.worse = bisect::Worse::lower;
    return;
  }
  if (!speed.empty()) {
    request.run = or_skip(
        fmt::format("bench {}{} --no-verify --repetitions 1 --seconds 0.2 --threads {} --json {}",
                    shell_word(fmt::format("train_step/{}/{}", speed, backend)), on_backend,
                    thread_count(), metric_file));
    request.metric = fmt::format("json:{}#/benchmarks/0/steady_time", metric_file);
    request.worse = bisect::Worse::higher;
    return;
  }
  const double flops = work_of(build_model(network, {.batch = network.batch}).graph).flops;
  const gate::Training training = gate::short_training({"", "", network.batch, flops}, backend);
  request.run = or_skip(fmt::format(
      "train {}{} --examples {} --epochs {} --seed $LOCKSTEP_RUN --json {}{}", shell_word(accuracy),
      on_backend, training.examples, training.epochs, metric_file, on_data));
  request.metric = fmt::format("json:{}#/accuracy", metric_file);
  request.worse = bisect::Worse::lower;
}

gate::Location BisectPreset::locate(const bisect::Report& report, int culprit) const {
  const gate::Program good = program_in(report.checkout(report.range.good));
  const gate::Program parent =
      program_in(report.checkout(report.range.history.parents(culprit)[0]));
  const gate::Program guilty = program_in(report.checkout(culprit));
  const gate::Timing step{fmt::format("train_step/{}/{}", accuracy + speed, backend), backend,
                          "f32", thread_count(), "passive"};
  if (!busy.empty()) return gate::locate_idleness(guilty, busy, backend, data);
  if (!speed.empty()) return gate::locate_slowdown(parent, guilty, step);
  if (!accuracy.empty()) return gate::locate_new_values(parent, guilty, step);

  // A network that fails as a whole is taken apart.
  const size_t way = case_filter.starts_with("network/") ? case_filter.find('/', 8) : 0;
  const std::string filter = way > 0 ? case_filter.substr(0, way) : case_filter;
  return gate::locate_failure(guilty, good, filter, backend)
      .value_or(gate::Location{.details = {"the case passed when it was run again"}});
}

}  // namespace lockstep::cli
