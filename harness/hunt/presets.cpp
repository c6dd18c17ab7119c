#include "harness/hunt/presets.hpp"

#include "engine/base/text.hpp"
#include "engine/core/machine.hpp"
#include "harness/bench/work.hpp"

namespace lockstep::hunt {
namespace {

namespace fs = std::filesystem;

constexpr const char* metric_file = "build/bisect.json";

/// As the user's checkout has it, since the running program may be older.
fs::path network_in(const fs::path& checkout, const std::string& name) {
  const fs::path own = checkout / "cases/networks" / (name + ".toml");
  require(!fs::path(name).has_extension(), "'{}' must be the name of one of cases/networks", name);
  return fs::exists(own) ? own : network_file(name);
}

gate::Program program_in(const fs::path& checkout) {
  return {checkout / gate::built_program, checkout};
}

}  // namespace

std::string run_or_skip(const std::string& arguments) {
  return fmt::format(
      "OMP_WAIT_POLICY=passive {} {}; code=$?; case $code in 2|3) exit 125;; *) exit $code;; esac",
      gate::built_program, arguments);
}

bool Preset::chosen() const { return !(case_filter + accuracy + speed + busy).empty(); }

void Preset::complete(bisect::Request& request) {
  require(case_filter.empty() + accuracy.empty() + speed.empty() + busy.empty() == 3 &&
              request.run.empty(),
          "give only one of --run, --case, --accuracy, --speed and --busy");
  const fs::path top = bisect::Repository(request.repository).top();
  require(gate::is_lockstep_checkout(top),
          "{}: this is not a checkout of Lockstep, so it needs --run", top.string());
  runs_elsewhere = !request.launcher.empty();
  if (backend.empty()) backend = busy.empty() ? "cpu" : timed_backend_names().back();
  require(busy.empty() || backend != "cpu", "--busy needs a device: give --backend cuda or opencl");
  if (!data.empty()) data = fs::absolute(data);
  const std::string on_data = data.empty() ? "" : " --data " + shell_word(data);
  if (request.build.empty()) request.build = gate::lockstep_build_command({backend});
  const std::string on_backend = " --backend " + shell_word(backend);
  if (request.worse == bisect::Worse::unknown) {
    request.worse = (accuracy + busy).empty() ? bisect::Worse::higher : bisect::Worse::lower;
  }
  if (!case_filter.empty()) {
    request.run = run_or_skip("check " + shell_word(case_filter) + on_backend +
                              R"( --suite huge --cases "$LOCKSTEP_GOOD_CHECKOUT/cases")");
    request.metric = "exit";
    return;
  }
  const fs::path file = network_in(top, accuracy + speed + busy);
  const Network network = load_network(file);
  if (!busy.empty()) {
    request.run = run_or_skip(fmt::format("util {}{}{} --min-busy 0 --json {}", shell_word(busy),
                                          on_backend, on_data, metric_file));
    request.metric = fmt::format("json:{}#/busy", metric_file);
    return;
  }
  if (!speed.empty()) {
    request.run = run_or_skip(
        fmt::format("bench {}{} --no-verify --repetitions 1 --seconds 0.2 --threads {} --json {}",
                    shell_word(fmt::format("train_step/{}/{}", speed, backend)), on_backend,
                    thread_count(), metric_file));
    // The mean, since a quantile would hide a slowdown of a few steps.
    request.metric = fmt::format("json:{}#/benchmarks/0/real_time", metric_file);
    request.unit = "ms";
    return;
  }
  const double flops = work_of(build_model(network, {.batch = network.batch}).graph).flops;
  const gate::Training training =
      gate::short_training({"", file, network.batch, flops}, backend, data);
  request.run = run_or_skip(gate::train_arguments(accuracy, training, data, metric_file));
  request.metric = fmt::format("json:{}#/accuracy", metric_file);
}

gate::Location Preset::locate(const bisect::Report& report, int culprit) const {
  if (runs_elsewhere) {
    return {.details = {"to name the layer, bisect this commit on a node, without --launcher"}};
  }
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
  const size_t mode = case_filter.starts_with("network/") ? case_filter.find('/', 8) : 0;
  const std::string filter = mode > 0 ? case_filter.substr(0, mode) : case_filter;
  return gate::locate_failure(guilty, good, filter, backend)
      .value_or(gate::Location{.details = {"the case passed when it was run again"}});
}

}  // namespace lockstep::hunt
