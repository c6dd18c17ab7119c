#include "harness/gate/runs/conclusion.hpp"

#include "bisect/git/git.hpp"

namespace lockstep::gate {
namespace {

Comparison judge_golden(const RunRequest& request, SideRunner& head, const RunReport& report) {
  // What a run wrote before it failed may be right.
  if (const std::string failure = head.run(bisect::dump_seed).failure; !failure.empty()) {
    const bool is_new = !report.seeds.base.empty() && report.seeds.base[0].failure.empty();
    return {"golden", request.dump, is_new ? State::failed : State::not_judged, failure};
  }
  const DumpVerdict found =
      judge_dump([&] { return fs::path(request.golden); }, [&] { return head.dump(); });
  Comparison comparison{"golden", request.dump, State::not_judged,
                        "it cannot be held to " + request.golden, found.lines};
  if (found.verdict == Verdict::pass) {
    return {"golden", request.dump, State::passed, "it agrees with " + request.golden};
  }
  if (found.verdict == Verdict::fail) {
    comparison.state = State::failed;
    comparison.summary = "it diverges from " + request.golden;
    comparison.layer = found.first;
  }
  return comparison;
}

/// A golden takes fewest runs to bisect, and times take most.
std::optional<BisectPlan> plan_bisect(const RunRequest& request, const fs::path& top,
                                      const RunReport& report) {
  if (top.empty() || report.base_commit.empty() || report.base_commit == report.head_commit) {
    return std::nullopt;
  }
  // The base may have gained what the head never had.
  const auto fork =
      bisect::Git{top}.attempt({"merge-base", report.base_commit, report.head_commit});
  if (fork == report.head_commit) return std::nullopt;
  BisectPlan plan{.repo = top,
                  .work = request.work.empty() ? "" : fs::absolute(request.work),
                  .good = fork.value_or(report.base_commit),
                  .bad = report.head_commit,
                  .build = request.build,
                  .run = request.command,
                  .dump = request.dump,
                  .timeout = request.timeout.value_or(0)};
  if (!request.golden.empty() && report.comparisons.back().state == State::failed) {
    plan.golden = fs::absolute(request.golden);
    return plan;
  }
  for (const Goal::Kind kind : {Goal::Kind::quality, Goal::Kind::other, Goal::Kind::time}) {
    for (size_t i = 0; i < report.seeds.verdicts.size(); ++i) {
      if (report.comparisons[i].state != State::failed || request.goals[i].kind != kind) continue;
      plan.metric = report.seeds.verdicts[i].telling_metric;
      plan.lost_seed = report.seeds.verdicts[i].lost_seed.value_or(0);
      plan.worse = request.goals[i].maximize ? "lower" : "higher";
      return plan;
    }
  }
  return std::nullopt;
}

}  // namespace

void conclude(const RunRequest& request, SideRunner& head, const MakeDump& base_dump,
              const MakeDump& base_dump_again, const fs::path& top, RunReport& report) {
  const auto has_failed = [](const Comparison& each) { return each.state == State::failed; };
  const bool failed = std::ranges::any_of(report.comparisons, has_failed);
  if (!request.dump.empty() && base_dump && !report.seeds.head.empty()) {
    request.on_activity("comparing the dumps");
    report.dumps = locate_in_dumps(
        base_dump, [&] { return head.dump(); }, failed ? base_dump_again : MakeDump());
    for (Comparison& each : report.comparisons) {
      if (has_failed(each)) each.layer = report.dumps->layer;
    }
  }
  if (!request.golden.empty()) report.comparisons.push_back(judge_golden(request, head, report));
  report.bisect = plan_bisect(request, top, report);
}

void close_journal(RunJournal& journal, RunReport& report) {
  report.runs = journal.resumed() + journal.added();
  report.resumed_runs = journal.resumed();
  report.folder = journal.folder();
  report.seeds.wants_more ? journal.note_out_of_seeds() : journal.finish();
}

}  // namespace lockstep::gate
