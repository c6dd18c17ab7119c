// Whether a benchmark's times show a slowdown. The usual call is the least noisy, so it finds small
// ones. The mean finds those that strike only some calls or runs.

#include <algorithm>
#include <cmath>

#include "bisect/stats/numbers.hpp"
#include "harness/bench/stopwatch.hpp"
#include "harness/gate/sections.hpp"

namespace lockstep::gate {
namespace {

using Series = std::vector<double> Timing::*;

/// The share of the runs at each end that a trimmed test leaves out.
constexpr double trim = 0.2;

/// Other programs slow a repetition now and then. Where no more runs can be had to tell, so many
/// strays of up to so many times the usual are put down to that, if they add no more to the mean.
constexpr int most_strays = 2;
constexpr double slowest_stray = 3;
constexpr double most_from_strays = 0.2;

/// What the slowest `count` add to the mean, or 0 if they are too slow to be strays.
double added_by_strays(std::vector<double> values, int count) {
  std::ranges::sort(values, std::greater());
  const double usual = median(values);
  if (values[0] > slowest_stray * usual) return 0;
  double added = 0;
  for (int i = 0; i < count; ++i) added += values[i] - usual;
  return added / double(values.size());
}

struct TimeTest {
  Series before = &Timing::seconds;
  Series after = &Timing::seconds;
  bool trimmed = true;  ///< On the logarithms of the bulk of the runs, or else on all as they are.
  /// By what factor the series may differ in unchanged code, since they do not measure the same.
  double leeway = 1;
  /// Why a rise in it is no proof. It still stops a pass.
  const char* doubt = nullptr;

  bool is_of_mean() const { return after != &Timing::seconds; }
};

std::vector<TimeTest> tests_for(const Timing& before, const Timing& after, bool paired,
                                double least) {
  // On a busy machine the mean lap is some 4% above the usual one, and the waits vary far more.
  constexpr double uneven_laps = 1.1;
  constexpr double uneven_waits = 1.25;
  constexpr const char* waited =
      "the added time may be waits for a core, as on a busy machine; --base REV can tell";
  std::vector<TimeTest> tests(1);
  const auto add = [&](Series was, Series now, double leeway, const char* doubt) {
    if ((before.*was).empty() || (after.*now).empty()) return;
    if (after.*now != after.seconds) tests.push_back({was, now, true, leeway, doubt});
    tests.push_back({was, now, false, leeway, doubt});
  };
  if (before.means.empty() || before.means_hold_waits != after.means_hold_waits) {
    add(&Timing::computing, &Timing::means, after.stalls(least) ? 1 : uneven_laps,
        "an earlier release kept no such mean for one side, which may have been as high; measure "
        "the baseline again");
    add(&Timing::means, &Timing::computing, uneven_laps, nullptr);
    return tests;
  }
  add(&Timing::computing, &Timing::computing, after.means_hold_waits ? uneven_laps : 1, nullptr);
  if (after.means != after.computing) {
    add(&Timing::means, &Timing::means, after.means_hold_waits ? uneven_waits : 1,
        paired ? nullptr : waited);
  }
  return tests;
}

Estimate level_of(const Timing& timing, Series series, bool trimmed) {
  const bool of_median = series != &Timing::means && timing.median_summary;
  if (const auto& all = of_median ? timing.median_summary : timing.summary) {
    if (!trimmed) return *all;
    return {std::log(all->size), all->error / all->size, all->freedom, all->count};
  }
  std::vector<double> values = timing.*series;
  if (!trimmed) return bisect::estimate_mean(values);
  for (double& value : values) value = std::log(value);
  return bisect::estimate_mean(values, values.size() > 5 ? trim : 0);
}

struct TimeTrial {
  const Timing& before;
  const Timing& after;
  bool paired;
  double least;
  int strays;

  /// In logarithms if the test is trimmed, and otherwise as a share of the base's time.
  Estimate change(const TimeTest& test) const {
    const Estimate was = level_of(before, test.before, test.trimmed);
    const Estimate now = level_of(after, test.after, test.trimmed);
    Estimate rise =
        test.trimmed ? bisect::difference(was, now) : bisect::pooled_difference(was, now);
    if (paired) {
      // Base and head are interleaved, so the machine's drift cancels in each pair.
      std::vector<double> rises((after.*test.after).size());
      std::ranges::transform(
          after.*test.after, before.*test.before, rises.begin(),
          [&](double a, double b) { return test.trimmed ? std::log(a / b) : a - b; });
      rise = bisect::estimate_mean(rises, test.trimmed ? trim : 0);
    }
    if (test.trimmed) return rise;
    return {rise.size / was.size, rise.error / was.size, rise.freedom, rise.count};
  }

  /// `pace` is the factor by which the machine is taken to have slowed down.
  Comparison judge(const TimeTest& test, double alarm, double pace) const {
    const auto share = [&](double size) { return test.trimmed ? std::expm1(size) : size; };
    const Estimate rise = change(test);
    const double excused = pace * test.leeway;
    Estimate net = rise;
    net.size = test.trimmed ? rise.size - std::log(excused) : (1 + rise.size) / excused - 1;
    const double minimum = test.trimmed ? std::log1p(least) : least;
    bisect::Decision decision = bisect::decide(net, minimum, alarm, net.size > net.margin(alarm));
    const double level = level_of(before, test.before, test.trimmed).size;
    const double was = test.trimmed ? std::exp(level) : level;
    const double stray =
        test.trimmed ? 0 : added_by_strays(after.*test.after, strays) / was / excused;
    // One slow run makes a mean too noisy to rule much out, so its pass says how little it could.
    if (test.is_of_mean() && net.size <= minimum + std::min(stray, most_from_strays)) {
      decision = {bisect::Outcome::pass, std::max(minimum, net.size) + net.margin(0.01)};
    }
    const double now = was * (1 + share(rise.size));
    // The waits in the base's mean can hide as much in the head's.
    const double hidden = test.before == &Timing::means
                              ? bisect::mean(before.means) / bisect::mean(before.computing)
                              : 1;
    Comparison result{.kind = "speed",
                      .state = state_of(decision.outcome),
                      .before = was,
                      .after = now,
                      .detectable = (1 + share(decision.detectable)) * test.leeway * hidden - 1};
    result.summary = fmt::format(
        "{}{} -> {} ({:+.1f}%{})", test.is_of_mean() ? "the mean " : "", duration_text(was),
        duration_text(now), 100 * share(rise.size),
        rise.freedom > 0 ? fmt::format(" +/- {:.1f}%", 100 * share(rise.margin(0.025))) : "");
    if (result.state == State::passed) return result;
    if (rise.freedom == 0) {
      result.details = {
          "one time a side says nothing of the noise; use --benchmark_repetitions=10"};
    } else if (test.doubt) {
      result.state = State::not_judged;
      result.details = {test.doubt};
    } else if (result.state == State::not_judged) {
      result.details = {test.trimmed
                            ? "the times vary too much to tell"
                            : "too few runs are slow to rule out chance; take more a side"};
    }
    return result;
  }

  /// The first of the tests with the worst result, and the largest change that any could miss.
  Comparison judge_all(double alarm, double pace) const {
    const std::vector<TimeTest> tests = tests_for(before, after, paired, least);
    Comparison worst = judge(tests[0], alarm / 2, pace);
    for (size_t i = 1; i < tests.size(); ++i) {
      const Comparison next = judge(tests[i], alarm / 2 / double(tests.size() - 1), pace);
      const std::optional<double> reach = std::max(worst.detectable, next.detectable);
      if (next.state > worst.state) worst = next;
      worst.detectable = reach;
    }
    return worst;
  }
};

/// No test sees what never happened while it looked.
std::string rarest_seen(const Timing& after) {
  if (after.means.empty()) return "it cannot see a slowdown of only some calls";
  const int runs = level_of(after, &Timing::seconds, false).count;
  const double calls = std::floor(after.iterations / 2);
  return fmt::format("it may miss a slowdown that strikes under {:.0f}% of the runs{}",
                     std::ceil(100 * (1 - std::pow(0.01, 1.0 / runs))),
                     calls > 0 ? fmt::format(", or under one call in {:.0f}", calls) : "");
}

}  // namespace

double usual_time(const Timing& timing) {
  return std::exp(level_of(timing, &Timing::seconds, true).size);
}

std::optional<Comparison> objection(const std::string& name, const Timing& before,
                                    const Timing& after) {
  if (!before.error.empty()) {
    return Comparison{"speed", name, State::not_judged, "the base has no time", {before.error}};
  }
  if (before.is_left_out()) {
    if (!after.error.empty()) {
      return Comparison{"speed", name, State::failed, "a new benchmark fails", {after.error}};
    }
    return Comparison{"speed", name, State::waived,
                      after.is_left_out() ? "declined or skipped" : "the base has no time for it"};
  }
  if (!after.error.empty() || after.is_left_out()) {
    return Comparison{"coverage",
                      name,
                      State::failed,
                      "it is no longer timed",
                      {after.error.empty() ? "it is gone, declined or skipped" : after.error}};
  }
  if (before.label == after.label && before.threads == after.threads) return std::nullopt;
  return Comparison{"speed", name, State::not_judged,
                    fmt::format("'{}' on {} threads cannot be compared with '{}' on {}",
                                before.label, before.threads, after.label, after.threads)};
}

Comparison judge_times(const std::string& name, const Timing& before, const Timing& after,
                       bool paired, double least, double alarm, bool last) {
  if (std::optional<Comparison> refusal = objection(name, before, after)) return *refusal;
  // Simulated noise that is not Gaussian passed the unpaired test's far tail 2.3 times too often.
  if (!paired) alarm /= 3;
  const int strays =
      last && !paired ? std::min(most_strays, int(trim * double(after.means.size()))) : 0;
  const TimeTrial trial{before, after, paired, least, strays};
  Comparison result = trial.judge_all(alarm, 1);
  result.name = name;
  if (result.state == State::passed) {
    result.details = {rarest_seen(after)};
    if (strays > 0) {
      result.details[0] +=
          fmt::format(", or that makes {} of them up to {} times as slow", strays, slowest_stray);
    }
  }
  if (paired || before.calibration.empty() || after.calibration.empty()) return result;

  // The machine may have changed pace since. The answer must hold whether or not that is to blame.
  const double pace = median(after.calibration) / median(before.calibration);
  if (result.state != State::not_judged && trial.judge_all(alarm, pace).state != result.state) {
    result.state = State::not_judged;
    result.details = {changed_pace(pace)};
  }
  return result;
}

}  // namespace lockstep::gate
