#include "harness/gate/gate.hpp"

#include <algorithm>

#include "engine/backends/backends.hpp"
#include "harness/gate/sections.hpp"
#include "harness/gate/share.hpp"

namespace lockstep::gate {
namespace {

constexpr int stored_rounds = 12;

void append(Comparisons& all, Comparisons more) {
  std::ranges::move(more, std::back_inserter(all));
}

bool times_itself(const Side& side) { return side.program && side.program->bench_command.empty(); }

void list(Side& side, const Settings& settings) {
  if (!times_itself(side)) return;
  const auto is_kernel = [](const std::string& name) { return name.starts_with("kernel"); };
  // A plug-in seldom has every op of a network.
  const bool kernels =
      !side.runnable().plugins.empty() || std::ranges::any_of(settings.scope.filters, is_kernel);
  side.listing = side.runnable().list(
      kernels ? std::vector<std::string>() : std::vector<std::string>{"train_step"},
      settings.scope.backends, side.record);
}

void plan_timings(Side& side, const Settings& settings) {
  const std::vector<std::string>& filters = settings.scope.filters;
  for (const std::string& benchmark : side.listing.benchmarks) {
    if (!matches(benchmark, filters)) continue;
    for (const auto& [backend, is_host] : side.listing.backend_is_host) {
      const bool is_its = benchmark.starts_with("kernel/")
                              ? benchmark.find("/" + backend + "/") != std::string::npos
                              : benchmark.ends_with("/" + backend);
      if (!is_its) continue;
      Timing timing{benchmark, backend, "f32", settings.threads, "passive"};
      side.record.timings[benchmark] = timing;
      // On one thread the waits for a core can be taken off exactly. All show lost parallelism.
      timing.threads = 1;
      if (is_host && settings.threads > 1) side.record.timings[benchmark + "/threads:1"] = timing;
    }
  }
}

/// Lists all that a side with a program could measure.
void plan(Side& side, const Settings& settings) {
  side.record.scope = settings.scope;
  if (!side.runnable().bench_command.empty()) {
    const Record first = side.runnable().run_bench_command();
    side.record.machine = first.machine;
    for (const auto& entry : first.timings) side.record.timings[entry.first];
    return;
  }
  plan_timings(side, settings);
  for (const ListedNetwork& network : side.listing.networks) {
    for (const auto& [backend, is_host] : side.listing.backend_is_host) {
      // Only the built-in backends train.
      if (std::ranges::count(backend_names(), backend) == 0) continue;
      side.record.trainings[fmt::format("train/{}/{}", network.name, backend)] =
          short_training(network, backend);
      if (is_host) continue;
      const std::string name = fmt::format("util/{}/{}", network.name, backend);
      side.record.timings[name] = {name, backend};
    }
  }
}

void keep_selected(Record& record, const Settings& settings) {
  const Scope& scope = settings.scope;
  const auto dropped = [&](const char* section, const std::string& name, const std::string& on) {
    return !settings.wants(section) || !matches(name, scope.filters) ||
           (!on.empty() && on != "ref" && record.scope.backends != scope.backends &&
            !record.scope.backends.empty() && std::ranges::count(scope.backends, on) == 0);
  };
  std::erase_if(record.checks.results,
                [&](const Checked& row) { return dropped("error", row.case_id, row.backend); });
  std::erase_if(record.trainings, [&](const auto& entry) {
    return dropped("accuracy", entry.first, entry.second.backend);
  });
  std::erase_if(record.timings, [&](const auto& entry) {
    return dropped(entry.second.is_busy_time() ? "busy" : "speed", entry.first,
                   entry.second.backend);
  });
}

/// Has the head measure what the base does, in the same way.
void follow(const Record& base, Side& head) {
  if (!head.runnable().bench_command.empty()) {
    head.record.machine = head.runnable().run_bench_command().machine;
  }
  for (const auto& [name, training] : base.trainings) {
    (head.record.trainings[name] = training).curves.clear();
  }
  for (const auto& [name, timing] : base.timings) {
    require(!timing.benchmark.empty() || !head.runnable().bench_command.empty(),
            "the baseline has another program's benchmarks, such as '{}'; give their new times "
            "with --current FILE, or the command that runs them with --bench CMD",
            name);
    head.record.timings[name] = {timing.benchmark, timing.backend, timing.dtype, timing.threads,
                                 timing.wait_policy};
  }
}

/// The timings that each run gives together.
std::vector<std::vector<std::string>> runs_of(const Record& record, const Side& head) {
  std::vector<std::vector<std::string>> runs;
  for (const auto& entry : record.timings) {
    if (runs.empty() || times_itself(head)) runs.emplace_back();
    runs.back().push_back(entry.first);
  }
  return runs;
}

/// A filter that matches nothing is a mistake even beside one that matches.
void require_matches(const Record& record, const Settings& settings) {
  for (const std::string& filter : settings.scope.filters) {
    const auto named = [&](const auto& entry) { return matches(entry.first, {filter}); };
    const auto checked = [&](const Checked& row) { return matches(row.case_id, {filter}); };
    if (std::ranges::any_of(record.timings, named) ||
        std::ranges::any_of(record.trainings, named) ||
        std::ranges::any_of(record.checks.results, checked) || !record.checks.errors.empty()) {
      continue;
    }
    fail<Unavailable>("the filter '{}' matches no case, training or benchmark of the base", filter);
  }
}

/// The shards that do not check cannot know what a filter matches.
void prepare(Side& side, const Settings& settings, bool checks = true) {
  if (side.program) {
    list(side, settings);
    plan(side, settings);
    if (checks && settings.wants("error")) run_checks(side, settings);
  }
  keep_selected(side.record, settings);
  if (checks) require_matches(side.record, settings);
}

}  // namespace

bool Settings::wants(std::string_view section) const {
  return std::ranges::count(scope.sections, section) > 0;
}

Comparisons compare(Side& base, Side& head, const Settings& settings, Share& share) {
  const bool checks = share.takes("checks");
  prepare(base, settings, checks);
  try {
    list(head, settings);
    if (head.program) follow(base.record, head);
  } catch (const RunFailure& failure) {
    return {{"coverage", "this revision", Outcome::fail, failure.what()}};
  }

  Comparisons all;
  if (checks && settings.wants("error")) {
    run_checks(head, settings);
    all = compare_checks(base, head, settings);
  }
  const Record& planned = base.record;
  const double alarm =
      false_alarm_rate /
      double(planned.timings.size() + comparisons_per_training * planned.trainings.size());
  share.alarm = alarm;
  for (const auto& entry : planned.trainings) {
    append(all, share.count > 1 ? train_share(base, head, entry.first, settings, share)
                                : compare_curves(base, head, entry.first, settings, alarm));
  }
  if (!share.trainings.empty()) {
    all.push_back({awaiting_merge, fmt::format("{}/{}", share.index, share.count),
                   Outcome::inconclusive, "`lockstep merge` judges the seeds of all shards"});
  }
  // Dealt first, so that the plan does not depend on the machine.
  std::vector<std::vector<std::string>> runs;
  for (const std::vector<std::string>& names : runs_of(planned, head)) {
    if (share.takes(names[0])) {
      runs.push_back(names);
    } else {
      for (Side* side : {&base, &head}) side->record.timings.erase(names[0]);
    }
  }
  const std::string difference =
      machine_difference(planned.machine, head.record.machine, settings.any_host);
  if (!runs.empty() && !difference.empty()) {
    all.push_back({"speed",
                   "times",
                   Outcome::inconclusive,
                   "they come from different machines, and are not compared",
                   {difference, "use --base REV, or accept a baseline on this machine"}});
    return all;
  }
  for (const std::vector<std::string>& names : runs) {
    append(all, compare_times(base, head, names, settings, alarm));
  }
  return all;
}

Comparisons measure(Side& head, const Settings& settings) {
  prepare(head, settings);
  if (Comparisons failures = failed_checks(head.record.checks); !failures.empty()) return failures;
  for (const auto& entry : head.record.trainings) {
    add_curves(head, entry.first, most_seeds(settings), settings);
  }
  // In rounds, so that each benchmark's times span the machine's moods.
  for (int round = 0; head.program && round < stored_rounds; ++round) {
    for (const auto& names : runs_of(head.record, head)) add_times(head, names, settings);
  }
  std::erase_if(head.record.timings,
                [](const auto& entry) { return entry.second.error == all_declined; });
  Comparisons failures;
  for (const auto& [name, training] : head.record.trainings) {
    const int seeds = int(training.curves.size());
    if (2 * diverged(training, seeds) <= seeds) continue;
    failures.push_back({"accuracy", name, Outcome::fail, "its training does not stay finite"});
  }
  for (const auto& [name, timing] : head.record.timings) {
    if (!timing.error.empty()) failures.push_back({"speed", name, Outcome::fail, timing.error});
  }
  return failures;
}

}  // namespace lockstep::gate
