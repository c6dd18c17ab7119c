#include "harness/cli/gate_run.hpp"

#include "engine/base/file.hpp"
#include "harness/cli/gate_output.hpp"
#include "harness/gate/runs/run_document.hpp"

namespace lockstep::cli {
namespace {

/// What is not given is as it was when the baseline was accepted.
void complete_from(const gate::StoredRuns& stored, gate::RunRequest& request,
                   gate::GoalOptions& goals) {
  request.deterministic |= stored.deterministic;
  if (request.dump.empty()) request.dump = stored.dump;
  if (!goals.maximize.empty() || !goals.minimize.empty()) return;
  goals.maximize = stored.maximized;
  for (const std::string& metric : stored.metrics) {
    if (std::ranges::count(stored.maximized, metric) == 0) goals.minimize.push_back(metric);
  }
}

void print_bisect_command(const gate::RunReport& report, Console& console, Json& document) {
  std::string file = console.document_file;
  if (file.empty() || is_stream(file)) {
    file = report.folder / "gate.json";
    Json failed = document;
    failed["verdict"] = "fail";
    write_output(file, result_file(), text_of(failed));
  }
  const std::string command =
      fmt::format("{} bisect --from {}", shell_word(console.program), shell_word(file));
  document["bisect"]["command"] = command;
  console.line("to find the commit: {}", command);
}

void report_runs(const gate::RunRequest& request, const gate::RunReport& report, Console& console,
                 Json& document, Checklist& list) {
  report_gate({{report.base_commit}, {report.head_commit}, report.comparisons}, console, document,
              list);
  gate::write_run_report(request.goals, report, document);
  if (const std::optional<gate::Location>& dumps = report.dumps) {
    console.verdict("NOTE", dumps->details[0], {dumps->details.begin() + 1, dumps->details.end()});
  }
  if (report.runs == 0) return;
  console.line("runs: {}; the last one's output is in {}", report.runs, report.folder.string());
  if (report.bisect) print_bisect_command(report, console, document);
}

}  // namespace

void GateRun::declare(Options& options) {
  options.text("--run", request.command,
               "A shell command that trains with the seed in $LOCKSTEP_RUN");
  options.texts("--maximize", goals.maximize,
                "A metric of that command that must not fall, such as json:out.json#/accuracy");
  options.texts("--minimize", goals.minimize,
                "One that must not rise, such as csv:log.csv#loss, time or memory");
  options.texts("--min-change", goals.min_changes,
                "The least that fails: 0.005, 2% or NAME=0.005 (default: 1%; for times 5%)");
  options.text("--dump", request.dump,
               "The tensors that the command writes, to name the first that differs");
  options.flag("--deterministic", request.deterministic, "The command draws no random numbers");
  options.flag("--fresh", request.fresh, "Do not resume its runs, and build everything again");
}

void GateRun::require_unused(const std::string& baseline) const {
  require(goals.maximize.empty() && goals.minimize.empty() && goals.min_changes.empty() &&
              request.dump.empty() && !request.deterministic && !request.fresh,
          "--maximize, --minimize, --min-change, --dump, --deterministic and --fresh go with "
          "--run CMD");
  if (!fs::is_regular_file(baseline) || !gate::stored_runs_file().holds(baseline)) return;
  fail("{}: this baseline needs its command, which was --run {}", baseline,
       shell_word(gate::read_stored_runs(baseline).command));
}

void GateRun::run(bool accept, Console& console, Json& document, Checklist& list) {
  const std::string& baseline = request.baseline;
  require(!accept || (goals.min_changes.empty() && !goals.min_slowdown && !goals.min_accuracy_drop),
          "a baseline holds no minimum; give that to each gate, and not to --accept");
  if (accept) require_replaceable(baseline, gate::stored_runs_file());
  const bool is_new = accept && (!fs::is_regular_file(baseline) || fs::is_empty(baseline));
  const gate::StoredRuns stored =
      baseline.empty() || is_new ? gate::StoredRuns() : gate::read_stored_runs(baseline);
  complete_from(stored, request, goals);
  request.goals = gate::goals_of(goals);
  require(!request.goals.empty() || (!request.golden.empty() && !accept),
          "--run needs a metric, as in --maximize json:out.json#/accuracy or --minimize time");
  require(request.golden.empty() || (!request.dump.empty() && !accept),
          "with --run, --golden needs --dump FILE, and is written by `diff --accept`");
  require(request.golden.empty() || fs::exists(request.golden),
          "{}: there is no such golden; write it with `diff --accept`", request.golden);
  // A mistyped metric shows before anything is built.
  for (const gate::Goal& goal : request.goals) bisect::Metric::parse(goal.metric);
  request.on_activity = [&](const std::string& now) { console.activity(now); };
  request.on_note = [&](const std::string& note) { console.error(note); };

  if (!accept) {
    return report_runs(
        request,
        baseline.empty() ? gate::gate_revisions(request) : gate::gate_against(stored, request),
        console, document, list);
  }
  const gate::RunReport report = gate::accept_runs(stored, request);
  if (!report.comparisons.empty()) {
    console.error(baseline + " is not written, since a baseline must pass");
    return report_runs(request, report, console, document, list);
  }
  list.add("gate.baseline", baseline).pass();
  console.conclude(list, {fmt::format("{} now holds {} seeds of {}", baseline,
                                      report.seeds.head.size(), join(request.metrics()))});
}

}  // namespace lockstep::cli
