#include "bisect/bisect.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "bisect/runner/commit_runner.hpp"
#include "engine/base/text.hpp"

namespace lockstep::bisect {
namespace {

/// Ends that differ plainly are settled by now, and need no warning.
constexpr int runs_before_warning = 12;

std::string name_of_metric(const Request& request) {
  return request.question ? request.question->name : request.metric;
}

std::string unit_of(const Request& request) {
  if (name_of_metric(request) == "time") return " s";
  if (name_of_metric(request) == "memory") return " bytes";
  return request.unit.empty() ? "" : " " + request.unit;
}

/// All that decides what a run means. A hunt is resumed only if these are the same.
Journal::Settings settings_of(const Request& request, const Range& range) {
  const auto seconds = [](std::optional<double> limit) {
    return limit ? fmt::format("{}", *limit) : "";
  };
  const char* worse = request.worse == Worse::higher ? "higher" : "lower";
  Journal::Settings settings{{"good", range.commits[range.good].hash},
                             {"bad", range.commits[range.bad].hash},
                             {"build", request.build},
                             {"run", request.run},
                             {"metric", name_of_metric(request)},
                             {"worse", request.worse == Worse::unknown ? "" : worse},
                             {"parents", request.first_parent ? "first" : "all"},
                             {"timeout", seconds(request.timeout)},
                             {"build_timeout", seconds(request.build_timeout)}};
  if (!request.launcher.empty()) settings.insert({"launcher", request.launcher});
  return settings;
}

std::string journal_name(const Journal::Settings& settings) {
  std::string values;
  for (const auto& [key, value] : settings) values += value + '\0';
  return fmt::format("hunt-{}.jsonl", digest(values));
}

/// The number of equally likely suspects that would leave as much doubt.
int effective_count(const std::vector<Suspect>& suspects) {
  double entropy = 0;
  for (const Suspect& suspect : suspects) entropy -= suspect.chance * std::log(suspect.chance);
  return int(std::lround(std::exp(entropy)));
}

/// Carries the hunt's steps to the runner, and their outcomes to the journal and back.
class Driver {
 public:
  Driver(const Request& request, const Listener& listener)
      : request_(request),
        listener_(listener),
        repository_(request.repository),
        report_{.metric = name_of_metric(request),
                .unit = unit_of(request),
                .range = repository_.range(request.good, request.bad, request.first_parent),
                .is_question = request.question.has_value()},
        runner_(request, repository_, report_.range),
        hunt_(report_.range.history, report_.range.good, report_.range.bad, request.worse, 0,
              [this](int culprit) {
                return repository_.changing_same_files(report_.range, culprit);
              }) {}

  Report run() {
    Journal::Settings settings = settings_of(request_, report_.range);
    settings.insert({"builds", runner_.builds().checkouts().filename()});
    report_.journal = runner_.builds().folder() / journal_name(settings);
    report_.checkouts = runner_.builds().checkouts();
    Journal journal(report_.journal, settings, report_.range, request_.fresh);
    if (request_.fresh) runner_.builds().discard();
    note(fmt::format("suspects: {}; builds and the journal are in {}", report_.range.suspects(),
                     runner_.builds().folder().string()));
    for (const Entry& entry : journal.entries()) take(entry);
    report_.resumed_runs = report_.runs;
    if (report_.runs > 0) note(fmt::format("resuming after run {}", report_.runs));

    for (std::optional<Step> step; (step = hunt_.next()) && report_.runs < request_.max_runs;) {
      journal.append(perform(*step));
      take(journal.entries().back());
      if (report_.runs >= runs_before_warning) check_ends();
    }
    report_.findings = hunt_.findings();
    if (report_.findings.verdict == Verdict::no_regression) {
      report_.warnings.clear();
      if (const std::optional<Ending> objection = object_to_all_clear(journal)) {
        report_.findings.verdict = Verdict::inconclusive;
        report_.findings.open.push_back({objection});
      }
    } else if (hunt_.gap_settled()) {
      report_.warnings.clear();
    } else {
      check_ends();
    }
    if (!hunt_.next()) journal.finish();
    report_.time_limit = runner_.run_limit();
    return report_;
  }

 private:
  Entry perform(const Step& step) {
    const int suspects = report_.range.suspects();
    const std::vector<Suspect> left = hunt_.suspects();
    Progress progress{
        .run = report_.runs + 1,
        .purpose = step.purpose,
        .commit = report_.range.commits[step.commit].short_hash(),
        .suspects_left = left.empty() ? suspects : std::min(effective_count(left), suspects),
        .suspects = suspects};
    if (hunt_.rechecking()) progress.suspects_left = 1;
    return runner_.perform(step, progress.run, [&](std::string_view activity) {
      progress.activity = activity;
      if (listener_.progress) listener_.progress(progress);
    });
  }

  void take(const Entry& entry) {
    const int commit = entry.run.step.commit;
    runner_.observe(entry);
    hunt_.record(entry.run);
    if (entry.run.value) report_.values[commit].push_back(*entry.run.value);
    report_.runs += entry.run.seconds > 0;
    report_.builds += entry.run.build_seconds > 0;
    if (entry.problem.empty()) finished_.insert(commit);
    last_problem_ = entry.problem;
    if (!hunt_.runs().testable(commit) &&
        report_.untestable.emplace(commit, entry.problem).second) {
      note(fmt::format("{} cannot be tested: {}", report_.range.commits[commit].short_hash(),
                       entry.problem));
    }
  }

  /// Ends that seem alike prove nothing unless both ran to the end, from their own checkouts.
  std::optional<Ending> object_to_all_clear(Journal& journal) {
    for (const int end : {report_.range.good, report_.range.bad}) {
      // The journal does not say what a run opened.
      if (runner_.has_run(end)) continue;
      journal.append(perform({end, Purpose::ends}));
      take(journal.entries().back());
    }
    if (const std::optional<Ending> unfinished = weigh_failed_runs(journal)) return unfinished;
    std::optional<std::string> wrong = runner_.seen_wrong_program();
    if (!wrong && runner_.needs_no_checkout(report_.runs + 1, [](std::string_view) {})) {
      wrong = "the run succeeds in an empty folder too";
    }
    if (wrong) {
      report_.warnings.push_back(*wrong);
      return Ending::wrong_program;
    }
    if (runner_.ends_read_alike()) {
      report_.warnings.emplace_back("the run opens no file that differs between the ends");
    }
    return request_.after_gate ? std::optional(Ending::not_committed) : std::nullopt;
  }

  /// A value that was printed before a failure may be that of the first step of many.
  std::optional<Ending> weigh_failed_runs(const Journal& journal) {
    std::array<double, 2> runs{};
    std::array<double, 2> failed{};
    std::string problem;
    for (const Entry& entry : journal.entries()) {
      const int commit = entry.run.step.commit;
      const bool is_bad = commit == report_.range.bad;
      if (!is_bad && commit != report_.range.good) continue;
      ++runs[is_bad];
      // A flaky test's failures are its values, and the search has weighed them.
      const bool is_value =
          entry.run.value && report_.counts_failures() && finished_.contains(commit);
      if (entry.problem.empty() || is_value) continue;
      ++failed[is_bad];
      problem = entry.problem;
    }
    if (failed[0] + failed[1] == 0) return std::nullopt;
    report_.warnings.push_back(fmt::format(
        "{} of {} runs failed or gave no value at the good end, and {} of {} at the bad end: {}",
        failed[0], runs[0], failed[1], runs[1], problem));
    // By the normal approximation, at about 95%.
    const double rate = (failed[0] + failed[1]) / (runs[0] + runs[1]);
    const double error = std::sqrt(rate * (1 - rate) * (1 / runs[0] + 1 / runs[1]));
    if (failed[0] == 0 || failed[1] / runs[1] - failed[0] / runs[0] > 1.65 * error) {
      return Ending::loses_runs;
    }
    if (2 * failed[0] > runs[0] || 2 * failed[1] > runs[1]) return Ending::unfinished_end;
    return std::nullopt;
  }

  /// Says early what will keep the hunt from a verdict.
  void check_ends() {
    if (hunt_.gap_settled() || !report_.warnings.empty() || !report_.untestable.empty()) return;
    std::optional<std::string> warning = runner_.seen_wrong_program();
    if (finished_.empty()) warning = "every run so far has failed; " + last_problem_;
    if (!warning) return;
    report_.warnings.push_back(*warning);
    if (listener_.warning) listener_.warning(*warning);
  }

  void note(const std::string& text) const {
    if (listener_.note) listener_.note(text);
  }

  const Request& request_;
  const Listener& listener_;
  Repository repository_;
  Report report_;
  CommitRunner runner_;
  Hunt hunt_;
  std::set<int> finished_;  ///< The commits of which some run went well.
  std::string last_problem_;
};

}  // namespace

Question presence_of(const std::string& metric, int seed) {
  const auto answer = [](const Observation& run) {
    const Reading& reading = run.readings[0];
    return reading.untestable ? reading : Reading{reading.problem.empty() ? 0 : 1, reading.problem};
  };
  return {fmt::format("a value of {} with seed {}", metric, seed), seed, false, answer};
}

Report find_culprits(const Request& request, const Listener& listener) {
  return Driver(request, listener).run();
}

}  // namespace lockstep::bisect
