#include "harness/gate/locate.hpp"

#include <algorithm>
#include <cmath>

#include "harness/bench/stopwatch.hpp"

namespace lockstep::gate {
namespace {

using Calls = std::vector<CallProfile>;

std::string title_of(const CallProfile& call) {
  return fmt::format("layer {} ({}) on {}", call.layer, call.op, call.kernel);
}

/// For each new call, the old one of the same layer and op, or null.
std::vector<const CallProfile*> counterparts(const Calls& before, const Calls& after) {
  std::multimap<std::pair<std::string, std::string>, const CallProfile*> unmatched;
  for (const CallProfile& call : before) unmatched.insert({{call.layer, call.op}, &call});
  std::vector<const CallProfile*> matched;
  for (const CallProfile& call : after) {
    const auto [first, last] = unmatched.equal_range({call.layer, call.op});
    matched.push_back(first == last ? nullptr : unmatched.extract(first).mapped());
  }
  return matched;
}

void keep_fastest(Calls& fastest, const Calls& run) {
  if (fastest.size() != run.size()) fastest = run;
  for (size_t i = 0; i < run.size(); ++i) {
    fastest[i].seconds = std::min(fastest[i].seconds, run[i].seconds);
  }
}

Location slower_calls(const Calls& before, const Calls& after) {
  const std::vector<const CallProfile*> old = counterparts(before, after);
  const auto was = [&](size_t i) { return old[i] ? old[i]->seconds : 0; };
  double step = 0;
  double steepest = 0;
  for (size_t i = 0; i < after.size(); ++i) {
    step += was(i);
    steepest = std::max(steepest, after[i].seconds - was(i));
  }
  Location location;
  for (size_t i = 0; i < after.size(); ++i) {
    // Noise makes a tenth of a call, or a hundredth of the step.
    const double rise = after[i].seconds - was(i);
    if (rise < std::max({0.1 * was(i), 0.01 * step, 0.15 * steepest})) continue;
    if (location.details.empty()) location = {after[i].layer, after[i].op, after[i].kernel};
    location.details.push_back(fmt::format(
        "{}{}: {} -> {}", title_of(after[i]),
        old[i] && old[i]->kernel != after[i].kernel ? ", which was " + old[i]->kernel : "",
        old[i] ? duration_text(was(i)) : "absent", duration_text(after[i].seconds)));
  }
  if (location.details.empty()) location.details = {"no one call of the step stands out"};
  return location;
}

/// As a share of their norm.
double movement(const CallProfile& before, const CallProfile& after) {
  if (std::isfinite(before.norm) != std::isfinite(after.norm)) return 1;
  const double change =
      std::max(std::abs(after.norm - before.norm), std::abs(after.signed_sum - before.signed_sum));
  return change > 0 ? change / std::max(before.norm, after.norm) : 0;
}

}  // namespace

Location locate_slowdown(const Program& before, const Program& after, const Timing& step) {
  constexpr int rounds = 4;
  Calls was;
  Calls now;
  try {
    for (int round = 0; round < rounds; ++round) {
      keep_fastest(was, before.time(step, true).calls);
      keep_fastest(now, after.time(step, true).calls);
    }
  } catch (const RunFailure& failure) {
    return {.details = {fmt::format("its layers could not be timed: {}", failure.what())}};
  }
  return slower_calls(was, now);
}

Location locate_idleness(const Program& program, const std::string& network,
                         const std::string& backend, const std::string& data) {
  try {
    return program.watch_device(network, backend, data).location;
  } catch (const RunFailure& failure) {
    return {.details = {fmt::format("its layers could not be traced: {}", failure.what())}};
  }
}

std::optional<Location> locate_failure(const Program& program, const Program& judge,
                                       const std::string& filter, const std::string& backend) {
  const Checks checks = program.judged_by(judge).check({filter}, {backend}, "full");
  // A network's isolated calls tell more than its failure as a whole.
  auto first = std::ranges::find_if(
      checks.results, [](const Checked& check) { return check.failed() && !check.layer.empty(); });
  if (first == checks.results.end()) first = std::ranges::find_if(checks.results, &Checked::failed);
  if (first == checks.results.end()) return std::nullopt;
  Location location{first->layer, first->op, first->kernel, first->details};
  const std::string title = first->layer.empty()
                                ? fmt::format("{} on {}", first->op, first->kernel)
                                : title_of({first->layer, first->op, first->kernel});
  location.details.insert(location.details.begin(),
                          fmt::format("{} fails {}", title, first->case_id));
  return location;
}

Location locate_new_values(const Program& before, const Program& after, const Timing& step) {
  Calls was;
  Calls now;
  try {
    was = before.time(step, true).calls;
    now = after.time(step, true).calls;
  } catch (const RunFailure& failure) {
    return {.details = {fmt::format("its layers could not be compared: {}", failure.what())}};
  }
  const std::vector<const CallProfile*> old = counterparts(was, now);
  // A change beyond rounding comes before an earlier one within it.
  for (const double least : {1e-4, 0.0}) {
    for (size_t i = 0; i < now.size(); ++i) {
      if (old[i] && movement(*old[i], now[i]) <= least) continue;
      const std::string change =
          old[i] ? fmt::format("is the first whose values changed, by {:.2g} of their norm",
                               movement(*old[i], now[i]))
                 : "is new";
      return {now[i].layer, now[i].op, now[i].kernel, {title_of(now[i]) + " " + change}};
    }
  }
  return {.details = {"a training step on fixed inputs gives the same values, so look at the "
                      "data, later steps and inference"}};
}

}  // namespace lockstep::gate
