#include <algorithm>
#include <array>

#include "bisect/wording.hpp"
#include "harness/cli/command.hpp"
#include "harness/gate/runs/bisect_plan.hpp"
#include "harness/hunt/result.hpp"

namespace lockstep::cli {
namespace {

bisect::Listener listener_for(Console& console) {
  const auto progress = [&](const bisect::Progress& now) {
    constexpr std::array purposes{"ends", "search", "confirm"};
    console.progress(fmt::format("run {} ({}): {} {}", now.run, purposes[size_t(now.purpose)],
                                 now.activity, now.commit),
                     now.suspects - now.suspects_left, now.suspects);
  };
  return {progress, [&](const std::string& note) { console.error(note); },
          [&](const std::string& warning) { console.warning(warning); }};
}

void print_hunt(const hunt::Result& result, const Checklist& list, Console& console) {
  const bisect::Report& report = result.report;
  const bisect::Findings& findings = report.findings;
  for (size_t i = 0; i < findings.culprits.size(); ++i) {
    auto [title, details] = describe(findings.culprits[i], report);
    if (!result.locations.empty()) {
      std::ranges::copy(result.locations[i].details, std::back_inserter(details));
    }
    console.verdict("FOUND", title, details);
  }
  if (findings.verdict == bisect::Verdict::no_regression) {
    const auto [headline, details] = describe_all_clear(report);
    console.conclude(list, {.pass = headline, .details = details});
  }
  for (const bisect::OpenQuestion& open : findings.open) {
    const auto [reason, details] = describe(open, report);
    const char* lead =
        findings.culprits.empty() ? "inconclusive: " : "there may be a further culprit: ";
    console.verdict("OPEN", lead + reason, details);
  }
  for (const bisect::Mended& mended : findings.mended) {
    console.verdict("NOTE", describe(mended, report));
  }
  for (const std::string& warning : report.warnings) console.verdict("WARN", warning);
  if (findings.gap.pairs > 0) console.line("good to bad: {}", describe(findings.gap, report));
  console.line("suspects: {}, runs: {}, builds: {}, untestable: {}", report.range.suspects(),
               report.runs, report.builds, report.untestable.size());
}

struct BisectCommand {
  bisect::Request request;
  hunt::Preset preset;
  std::string from;
  std::string golden;
  std::string metric;
  std::string maximized;
  std::string minimized;
  std::string repository;
  std::string work;
  std::string worse;
  std::optional<int> timeout;
  std::optional<int> build_timeout;
  std::optional<int> max_runs;

  void choose_metric() {
    require(int(!metric.empty()) + int(!maximized.empty()) + int(!minimized.empty()) <= 1,
            "give only one of --metric, --maximize and --minimize");
    if (!metric.empty() || (maximized + minimized).empty()) return;
    require(worse.empty(),
            "--maximize and --minimize say which way is worse, so leave out --worse");
    metric = maximized + minimized;
    worse = maximized.empty() ? "higher" : "lower";
  }

  /// What the user gives goes before what the gate says.
  void follow_gate(Console& console) {
    const gate::BisectPlan plan = gate::read_bisect_plan(from);
    const auto fill = [](std::string& given, const std::string& planned) {
      if (given.empty()) given = planned;
    };
    // The result may come from another machine, or another job.
    if (fs::exists(plan.repo)) fill(repository, plan.repo);
    if (fs::exists(plan.work)) fill(work, plan.work);
    request.after_gate = (request.good + request.bad + metric + golden).empty();
    fill(request.good, plan.good);
    fill(request.bad, plan.bad);
    fill(request.build, plan.build);
    fill(request.run, plan.run);
    fill(request.dump, plan.dump);
    if (!timeout && plan.timeout > 0) timeout = plan.timeout;
    if ((metric + golden).empty()) {
      metric = plan.metric;
      golden = plan.golden;
      fill(worse, plan.worse);
      if (plan.lost_seed > 0) request.question = bisect::presence_of(metric, plan.lost_seed);
    }
    console.error(fmt::format(
        "from {}: --run {} {}", from, shell_word(request.run),
        golden.empty() ? "--metric " + shell_word(metric) : "--golden " + shell_word(golden)));
  }

  void run(Console& console, Json& document, Checklist& list) {
    choose_metric();
    if (!from.empty()) follow_gate(console);
    if (!metric.empty()) request.metric = metric;
    require(!request.good.empty(), "--good is needed: a revision from before the regression");
    require(!request.bad.empty(), "--bad is needed: a revision that has the regression");
    if (!repository.empty()) request.repository = repository;
    request.work = work;
    if (worse == "higher") request.worse = bisect::Worse::higher;
    if (worse == "lower") request.worse = bisect::Worse::lower;
    request.timeout = timeout;
    request.build_timeout = build_timeout;
    request.max_runs = max_runs.value_or(request.max_runs);
    Item& item = list.add("hunt", request.good + ".." + request.bad);
    const hunt::Result result = hunt::run(request, preset, golden, listener_for(console), item);
    item.reported = true;
    result.add_to(document);
    print_hunt(result, list, console);
  }
};

Action define_bisect(Options& options) {
  auto command = std::make_shared<BisectCommand>();
  bisect::Request& request = command->request;
  options.file("--from", command->from,
               "The JSON of a failed gate, which gives the ends, the commands and the metric");
  options.text("--good", request.good, "A revision from before the regression");
  options.text("--bad", request.bad, "A revision that has it");
  options.text("--repo", command->repository, "The git repository (default: the current one)");
  options.text("--build", request.build, "A shell command that builds a commit, in its checkout");
  options.text("--run", request.run, "A shell command that measures it; exit 125 skips the commit");
  options.text("--launcher", request.launcher,
               "Start each build and run through this, such as 'srun --gpus 1'");
  options.text(
      "--metric", command->metric,
      "exit (the default), time, memory, regex:PATTERN, json:FILE#POINTER, jsonl:FILE#KEY, "
      "csv:FILE#COLUMN or tensorboard:FOLDER#TAG");
  options.text("--maximize", command->maximized, "Short for --metric METRIC --worse lower");
  options.text("--minimize", command->minimized, "Short for --metric METRIC --worse higher");
  options.text("--dump", request.dump,
               "The tensors that a run writes, to name the first that the culprit changed");
  options.file("--golden", command->golden,
               "The metric is whether the dump agrees with this golden");
  hunt::Preset& preset = command->preset;
  options.text("--case", preset.case_filter,
               "In Lockstep's repository: when did this case start to fail?");
  options.text("--accuracy", preset.accuracy, "Likewise: when did this network learn worse?");
  options.text("--speed", preset.speed, "Likewise: when did this network's step get slower?");
  options.text("--busy", preset.busy,
               "Likewise: when did this network start to leave its device idle?");
  options.text("--backend", preset.backend,
               "The backend for those (default: cpu, and for --busy the GPU's)");
  options.text("--data", preset.data,
               "What --accuracy and --busy train on (default: the network's data)");
  options.text("--worse", command->worse, "Which way is worse (default: as the ends differ)",
               {"higher", "lower"});
  options.flag("--first-parent", request.first_parent, "Blame merges, and not commits within them");
  options.number("--timeout", command->timeout, 1,
                 "Seconds until a run has hung (default: 10 times the longest, at least 60)");
  options.number("--build-timeout", command->build_timeout, 1,
                 "The same for a build (default: 10 times the longest, at least 1800)");
  options.number("--max-runs", command->max_runs, 1,
                 fmt::format("Stop after so many runs (default: {})", request.max_runs));
  options.text("--work", command->work,
               "The folder for builds and journals (default: under ~/.cache/lockstep)");
  options.flag("--fresh", request.fresh, "Do not resume, and build everything again");
  return action_of(command);
}

const Register<Command> bisect_command(Command{
    "bisect", "Find the commit that made a noisy metric worse, in any git repository",
    "lockstep bisect --good v1.0 --bad HEAD --build make --run ./bench --metric time",
    define_bisect});

}  // namespace
}  // namespace lockstep::cli
