// Speed drift. Each time comes from a process of its own, since a process has its own luck with
// memory and cores. Rounds go on until the answer is clear.

#include <algorithm>
#include <cmath>

#include "bisect/stats/numbers.hpp"
#include "harness/bench/stopwatch.hpp"
#include "harness/gate/locate.hpp"
#include "harness/gate/sections.hpp"

namespace lockstep::gate {
namespace {

/// The share of the times at each end that may be outliers.
constexpr double trim = 0.2;

/// After how many rounds the times are judged.
std::vector<int> looks(int most_rounds) {
  std::vector<int> rounds;
  for (int round = 8; round < most_rounds; round += round / 2) rounds.push_back(round);
  rounds.push_back(most_rounds);
  return rounds;
}

Estimate log_time(const Timing& timing) {
  if (timing.summary) return *timing.summary;
  std::vector<double> logs = timing.seconds;
  for (double& value : logs) value = std::log(value);
  return bisect::estimate_mean(logs, logs.size() > 5 ? trim : 0);
}

/// Times that were taken in turns share the machine's mood, which cancels in their ratio.
Estimate paired_slowdown(const Timing& before, const Timing& after) {
  std::vector<double> ratios(before.seconds.size());
  std::ranges::transform(after.seconds, before.seconds, ratios.begin(),
                         [](double now, double was) { return std::log(now / was); });
  return bisect::estimate_mean(ratios, trim);
}

std::optional<Comparison> objection(const std::string& name, const Timing& before,
                                    const Timing& after) {
  if (!after.error.empty() && before.error.empty()) {
    return Comparison{"coverage", name, Outcome::fail, "it is no longer timed", {after.error}};
  }
  if (!before.error.empty()) {
    return Comparison{"speed", name, Outcome::inconclusive, "the base has no time", {before.error}};
  }
  if (before.label == after.label && before.threads == after.threads) return std::nullopt;
  return Comparison{"speed", name, Outcome::inconclusive,
                    fmt::format("'{}' on {} threads cannot be compared with '{}' on {}",
                                before.label, before.threads, after.label, after.threads)};
}

Comparison judge_times(const std::string& name, const Timing& before, const Timing& after,
                       bool paired, double least, double alarm) {
  if (std::optional<Comparison> refusal = objection(name, before, after)) return *refusal;
  const Estimate was = log_time(before);
  const Estimate slowdown =
      paired ? paired_slowdown(before, after) : bisect::difference(was, log_time(after));
  // Simulated noise that is not Gaussian passed the far tail of this test up to 2.3 times too
  // often.
  if (!paired) alarm /= 3;
  const auto decide = [&](double machine_slowdown) {
    Estimate net = slowdown;
    net.size -= machine_slowdown;
    return bisect::decide(net, std::log1p(least), alarm, net.size > net.margin(alarm));
  };
  const bisect::Decision decision = decide(0);
  Comparison result{.kind = "speed",
                    .name = name,
                    .outcome = decision.outcome,
                    .before = std::exp(was.size),
                    .after = std::exp(was.size + slowdown.size),
                    .detectable = std::expm1(decision.detectable)};
  result.summary = fmt::format("{} -> {} ({:+.1f}%", duration_text(std::exp(was.size)),
                               duration_text(std::exp(was.size + slowdown.size)),
                               100 * std::expm1(slowdown.size));
  if (slowdown.freedom == 0) {
    result.summary += ")";
    result.details = {"one time a side says nothing of the noise; use --benchmark_repetitions=10"};
    return result;
  }
  result.summary += fmt::format(" +/- {:.1f}%)", 100 * std::expm1(slowdown.margin(0.025)));
  if (result.outcome == Outcome::inconclusive) result.details = {"the times vary too much to tell"};
  if (paired || before.yardstick.empty() || after.yardstick.empty()) return result;

  // The machine may have changed pace since. The answer must hold whether or not that is to blame.
  const double pace = std::log(bisect::median(after.yardstick) / bisect::median(before.yardstick));
  if (result.outcome != Outcome::inconclusive && decide(pace).outcome != result.outcome) {
    result.outcome = Outcome::inconclusive;
    result.details = {
        fmt::format("a fixed loop's time has changed by {:+.1f}% too; --base REV "
                    "would time both sides in turns",
                    100 * std::expm1(pace))};
  }
  return result;
}

void add_time(Timing& timing, const Timing& run) {
  if (!run.error.empty()) {
    timing.error = run.error;
    return;
  }
  timing.seconds.push_back(std::exp(log_time(run).size));
  if (!run.yardstick.empty()) timing.yardstick.push_back(bisect::median(run.yardstick));
  timing.label = run.label;
  timing.calls = run.calls;
}

const Timing& timing_of(const Side& side, const std::string& name) {
  static const Timing absent{.error = "it is not among the new results"};
  const auto found = side.record.timings.find(name);
  return found == side.record.timings.end() ? absent : found->second;
}

/// Of "util/NETWORK/BACKEND".
const std::string& network_file_of(const Side& side, const Timing& timing) {
  const size_t start = timing.benchmark.find('/') + 1;
  return side.listing.file_of(timing.benchmark.substr(start, timing.benchmark.rfind('/') - start));
}

/// Turns a comparison of seconds for each busy second into one of busy shares.
void as_busy_time(Comparison& comparison) {
  if (comparison.kind == "speed") comparison.kind = "busy";
  if (!comparison.before || !comparison.after) return;
  comparison.before = 1 / *comparison.before;
  comparison.after = 1 / *comparison.after;
  comparison.summary = fmt::format("the device is busy {:.1f}% -> {:.1f}% of the time",
                                   100 * *comparison.before, 100 * *comparison.after);
}

void blame(const Location& location, Comparison& comparison) {
  comparison.details = location.details;
  comparison.layer = location.layer;
  comparison.kernel = location.kernel;
}

void add_causes(const Side& base, const Side& head, const Settings& settings, Comparisons& all) {
  for (size_t i = 0, count = all.size(); i < count; ++i) {
    const std::string name = all[i].name;
    const Timing& before = timing_of(base, name);
    if (before.is_busy_time()) as_busy_time(all[i]);
    if (all[i].kind == "busy" && all[i].outcome == Outcome::fail && head.program) {
      blame(locate_idleness(head.runnable(), network_file_of(head, before), before.backend,
                            settings.scope.data),
            all[i]);
    }
    if (before.calls.empty() || all[i].kind != "speed") continue;
    if (all[i].outcome == Outcome::fail && base.program) {
      blame(locate_slowdown(*base.program, head.runnable(), before), all[i]);
    }
    if (name != before.benchmark) continue;  // the same calls on fewer threads
    all.push_back(compare_placement(name, before.calls, timing_of(head, name).calls));
  }
}

}  // namespace

void add_times(Side& side, const std::vector<std::string>& names, const Settings& settings) {
  if (!side.program) return;
  std::map<std::string, Timing>& timings = side.record.timings;
  settings.on_activity(fmt::format("{}, round {}", names.size() == 1 ? names[0] : "benchmarks",
                                   timings.at(names[0]).seconds.size() + 1));
  Side run;
  try {
    if (timings.at(names[0]).is_busy_time()) {
      constexpr double least = 1e-6;
      const Timing& how = timings.at(names[0]);
      const double busy =
          side.runnable()
              .watch_device(network_file_of(side, how), how.backend, settings.scope.data)
              .busy;
      run.record.timings[names[0]].seconds = {1 / std::max(busy, least)};
    } else if (side.runnable().bench_command.empty()) {
      run.record.timings[names[0]] = side.runnable().time(timings.at(names[0]));
    } else {
      run.record = side.runnable().run_bench_command();
    }
  } catch (const RunFailure& failure) {
    for (const std::string& name : names) run.record.timings[name].error = failure.what();
  }
  for (const std::string& name : names) add_time(timings.at(name), timing_of(run, name));
}

Comparisons compare_times(Side& base, Side& head, const std::vector<std::string>& names,
                          const Settings& settings, double alarm) {
  const std::vector<int> rounds = head.program ? looks(settings.most_rounds) : std::vector{0};
  const auto is_open = [&](const Comparison& comparison) {
    return comparison.outcome == Outcome::inconclusive &&
           !objection("", timing_of(base, comparison.name), timing_of(head, comparison.name));
  };
  Comparisons all;
  for (const std::string& name : names) all.push_back({"speed", name, Outcome::inconclusive});
  int round = 0;
  for (const int look : rounds) {
    for (; round < look && (round == 0 || std::ranges::any_of(all, is_open)); ++round) {
      // Each goes first half the time, so that neither always finds the caches warm.
      add_times(round % 2 == 0 ? base : head, names, settings);
      add_times(round % 2 == 0 ? head : base, names, settings);
    }
    for (Comparison& each : all) {
      if (each.outcome != Outcome::inconclusive) continue;
      each = judge_times(each.name, timing_of(base, each.name), timing_of(head, each.name),
                         base.program.has_value(), settings.min_slowdown,
                         alarm / double(rounds.size()));
    }
  }
  std::erase_if(all, [&](const Comparison& each) {
    return timing_of(base, each.name).error == all_declined;
  });
  add_causes(base, head, settings, all);
  return all;
}

std::string machine_difference(const Machine& base, const Machine& head, bool any_host) {
  std::string advice;
  for (const auto& [key, value] : base) {
    const auto other = head.find(key);
    if (other == head.end() || other->second == value) continue;
    const std::string text = fmt::format("{} was '{}', and is '{}'", key, value, other->second);
    if (key != "host_name") return text;
    if (!any_host) advice = text + "; if the machines are alike, say so with --any-host";
  }
  return advice;
}

}  // namespace lockstep::gate
